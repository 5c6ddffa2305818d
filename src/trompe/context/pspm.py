"""ZQA's perturbation success probability matrix M, and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trompe.errors import TrompeError
from trompe.storage.archives import Format, require_shape
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.values.boxes import Floats, Ints
from trompe.values.labels import Labels, label_key

PSPM_FORMAT = Format("PSPM", 1, "trompe pspm build")
_TABLES = ("chances", "uncertainty", "trials", "successes")


@dataclass(frozen=True, eq=False, repr=False)
class Pspm:
    """Each table is [source label, target label]."""

    labels: Labels
    chances: Floats  # M: that an object of the source label can be turned into the target
    uncertainty: Floats  # the standard error of each chance
    trials: Ints
    successes: Ints
    measured_for: Mapping[str, Any]  # the surrogates, ε and perturber
    images: tuple[str, ...]  # digests of the photographs, which a study should keep clear of

    def __repr__(self) -> str:
        return f"<Pspm: {len(self.labels)} labels, {self.trials.sum():,} trials>"

    def chance(self, source: str, target: str) -> float:
        return float(self.table([source], [target])[0, 0])

    def table(self, sources: Sequence[str], targets: Sequence[str]) -> Floats:
        for label in (*sources, *targets):
            if label not in self.labels:
                raise TrompeError(
                    f'the PSPM has no label "{label}"; build one for the context in use'
                )
        return self.chances[np.ix_(self.labels.positions(sources), self.labels.positions(targets))]

    def require_measured_for(self, now: Mapping[str, Any]) -> None:
        """It holds for what it was measured for. Any other use must be asked for."""
        then = self.measured_for
        same = {
            f"the surrogates {', '.join(then['surrogates'])}": then["fingerprints"]
            == now["fingerprints"],
            f"the perturber {then['perturber']['name']}": then["perturber"]["name"]
            == now["perturber"]["name"],
            f"ε = {then['eps']}": then["eps"] == now["eps"],
        }
        if found := [words for words, agrees in same.items() if not agrees]:
            raise TrompeError(
                f"the PSPM was measured for {' and '.join(found)}; build one for this attack, "
                "or pass --any-pspm (in a study, any_pspm = true)"
            )

    @cached_property
    def digest(self) -> str:
        keys = [label_key(label) for label in self.labels]
        return digest(keys, self.chances.round(9).tolist(), dict(self.measured_for))


def save_pspm(pspm: Pspm, path: PathLike) -> None:
    header = {"labels": pspm.labels, "measured_for": dict(pspm.measured_for), "images": pspm.images}
    PSPM_FORMAT.save(path, header, {name: getattr(pspm, name) for name in _TABLES})


def load_pspm(given: PathLike | Pspm, base: Path = Path()) -> Pspm:
    if isinstance(given, Pspm):
        return given
    with PSPM_FORMAT.open(base / Path(given).expanduser()) as (header, arrays):
        labels = Labels(header["labels"], "the PSPM")
        chances, uncertainty, trials, successes = (
            require_shape(arrays[name], len(labels), len(labels)) for name in _TABLES
        )
        if chances.min() < 0 or chances.max() > 1:
            raise TrompeError("its chances are not all between 0 and 1")
        measured_for, images = dict(header["measured_for"]), tuple(header["images"])
        return Pspm(labels, chances, uncertainty, trials, successes, measured_for, images)
