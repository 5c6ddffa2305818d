"""Running an audit. Its folder holds audit.json, and a file for each photograph under store/."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trompe.context import Context
from trompe.datasets import Dataset
from trompe.datasets.load import Photographs, load_photographs
from trompe.detectors.base import Detector
from trompe.detectors.load import load_detector
from trompe.detectors.surrogate import Surrogate
from trompe.engine.setup import DEFAULT, Setup
from trompe.engine.workers import mapped, usable_workers
from trompe.errors import TrompeError
from trompe.plugins.loading import Spec
from trompe.progress import Deadline, OutOfTime, Progress
from trompe.storage.digests import digest
from trompe.storage.files import exclusive, read_json, write_json
from trompe.storage.privacy import without_folders
from trompe.studies.audit import preparation
from trompe.studies.audit.cascade import Auditor
from trompe.studies.audit.entries import Entries
from trompe.studies.audit.protocol import DRAWS, LADDER, PROTOCOL, QUERIES
from trompe.studies.audit.summary import Entry, summarise

_MOST_CLEAN, _CLEAN_FOR_A_CASE = 1000, 20
_CALIBRATING_FOR_A_CASE = 4
_GUARD_INFERENCES = 6  # what the guard costs
# Shares of the time: for the calibration, the clean photographs, and one search by queries.
_CALIBRATING, _CLEAN, _SEARCHING = 0.08, 0.15, 0.06
_REPORTING = 6.0  # seconds


@dataclass(frozen=True)
class Settings:
    """With `cases` there is no deadline."""

    cases: int | None
    until: Deadline
    surrogates: Sequence[str | Detector]
    second: str | None
    seed: int
    device: str | None
    workers: int


def run_audit(
    source: Path,
    detector: str | Detector,
    folder: Path,
    settings: Settings,
    progress: Progress,
    report: Callable[[dict[str, Any]], object],
) -> dict[str, Any]:
    """The summary is written and reported after Ctrl-C too."""
    training, held_out = load_photographs(source)
    if not held_out.paths:
        raise TrompeError(
            f"{source} has annotations, but none of its held-out photographs are there"
        )
    division = preparation.divided(training, held_out)
    victim = _victim(detector, training, settings)
    with exclusive(folder / "audit.lock", str(folder)):
        work = _Work(folder, held_out, settings, progress)
        context = None
        about = work.claim(victim, division, source.resolve().name)
        if training.annotated:
            context = preparation.context_for(training.annotated, folder, source.resolve().name)
        auditor = work.auditor(victim, context, training.annotated, division, about)
        try:
            work.do(auditor, division.tested)
        finally:
            summary = summarise(about, work.entries, work.problems, auditor.plain.checked.labels)
            write_json(folder / "summary.json", summary)
            report(summary)
    return summary


def _victim(given: str | Detector, training: Photographs, settings: Settings) -> Detector:
    victim = _loaded(given, settings)
    if not training.annotated:
        return victim
    if missing := [label for label in training.annotated.labels if label not in victim.labels]:
        raise TrompeError(
            f"{victim.name} lacks the dataset's labels {', '.join(missing[:8])}; if it knows them "
            "by other names, give those of the dataset with labels=FILE"
        )
    return victim.keeping(training.annotated.labels)


def _loaded(given: str | Detector, settings: Settings) -> Detector:
    """So many cases should not depend on whether a machine has bfloat16."""
    is_open = isinstance(given, str) and "precision" not in Spec.parse(given).options
    exact = {"precision": "float32"} if settings.cases and is_open else {}
    return load_detector(given, device=settings.device, **exact)  # type: ignore[arg-type]


class _Work:
    def __init__(
        self, folder: Path, photographs: Photographs, settings: Settings, progress: Progress
    ) -> None:
        self.folder, self.photographs = folder, photographs
        self.settings, self.progress = settings, progress
        self.named = [_loaded(name, settings) for name in settings.surrogates if name != DEFAULT]
        self.second = _loaded(settings.second, settings) if settings.second else None
        self.entries: dict[Path, Entry] = {}
        self.problems: dict[str, str] = {}

    def claim(self, victim: Detector, division: preparation.Division, name: str) -> dict[str, Any]:
        """What the summary says of the audit itself. A folder keeps its first effort."""
        for surrogate in self.named:
            surrogate.keeping(victim.labels)
        identity = digest(sorted(path.name for path in division.tested))
        claim: dict[str, Any] = {
            "protocol": PROTOCOL,
            "detector": victim.key,
            "dataset": identity,
            "seed": self.settings.seed,
            "second detector": self.second and self.second.fingerprint,
        }
        path = self.folder / "audit.json"
        before: Any = read_json(path) if path.exists() else claim
        for key, value in claim.items():
            if not isinstance(before, dict) or before.get(key) != value:
                raise TrompeError(
                    f"{self.folder} holds an audit with another {key}; write to another folder"
                )
        self.found = found = preparation.examined(victim, division.tested)
        self.effort: Any = before.get("effort") or self._affordable(found.seconds)
        if self.settings.cases:
            self.effort["queries"] = QUERIES[0]
        write_json(path, claim | {"effort": self.effort})
        described = {"name": without_folders(victim.name), "fingerprint": victim.fingerprint}
        return {
            "detector": victim.describe() | described,
            "dataset": {
                "name": name,
                "photographs": len(division.tested),
                "digest": identity,
                "annotated": self.photographs.annotated is not None,
            },
            "protocol": {
                "version": PROTOCOL,
                "ladder": list(LADDER),
                "gradient": not found.no_gradient,
                "queries": self.effort["queries"],
                "draws": DRAWS if found.is_randomised else 1,
            },
            "seed": self.settings.seed,
            "no_gradient": found.no_gradient and without_folders(found.no_gradient),
            "doubts": found.doubts,
        }

    def _affordable(self, seconds: float) -> dict[str, int]:
        if cases := self.settings.cases:
            calibrating = max(
                _CALIBRATING_FOR_A_CASE * cases, 2 * preparation.FEWEST_TO_CALIBRATE + 1
            )
            return {"queries": QUERIES[0], "calibrating": calibrating}
        inferences = self.settings.until.left / max(seconds, 1e-6)
        return {
            "queries": next((n for n in QUERIES if n <= _SEARCHING * inferences), QUERIES[-1]),
            "calibrating": int(_CALIBRATING * inferences / _GUARD_INFERENCES),
        }

    def auditor(
        self,
        victim: Detector,
        context: Context | None,
        training: Dataset | None,
        division: preparation.Division,
        about: dict[str, Any],
    ) -> Auditor:
        def setup(*surrogates: str | Detector) -> Setup:
            where: Any = {"seed": self.settings.seed, "device": self.settings.device}
            return Setup(surrogates, victim, context=context, **where)

        plain, guarded, guard = setup(victim), None, None
        victim = victim.keeping(plain.checked.labels)
        paths = division.calibrating[
            : min(self.effort["calibrating"], preparation.MOST_TO_CALIBRATE)
        ]
        if len(paths) >= preparation.FEWEST_TO_CALIBRATE:
            place = self.folder / "guard.cal"
            if fitted := preparation.calibration_for(
                victim, self.second, paths, place, self.progress
            ):
                guarded = setup(victim)
                name = guarded.defend("guard", calibration=fitted, second=self.second)
                guard = guarded.victims[0].defences[name]
        blind, about["weakened"] = self._blind(setup, training)
        own = None if self.found.no_gradient else plain
        guarded = guarded if own and _gives_gradients(self.second) else None
        for one in filter(None, (own, guarded, blind)):
            assert one.surrogates  # built now, so that the workers share them
        sources = blind.sources if blind else []
        about["surrogates"] = [without_folders(source.name) for source in sources]
        about["surrogate_fingerprints"] = [source.fingerprint for source in sources]
        about["checks"] = list(plain.victims[0].defences) if plain.checked.box_counts.any() else []
        about["guard"] = guard and division.calibrating_split
        checks = [d.fingerprint for d in (*plain.victims[0].defences.values(), guard) if d]
        methods = [plain.method(0, None, name).attacker for name in ("whitebox", "transfer")]
        revisions = [(one.plan_key, one.attack_key) for one in methods]
        about["protocol"]["revisions"] = {
            one.perturber.name: one.perturber.traits.revision for one in methods
        }
        precision = own and own.surrogates[0].network.hardware.precision
        self.key = digest(
            about["protocol"], about["surrogate_fingerprints"], checks, revisions, precision
        )
        effort = self.effort["queries"], about["protocol"]["draws"]
        return Auditor(
            victim, plain, own, guarded, blind, guard, *effort, not own or bool(about["doubts"])
        )

    def _blind(
        self, setup: Callable[..., Setup], training: Dataset | None
    ) -> tuple[Setup | None, str | None]:
        """For the attacker without the model, and what that one had to do without."""
        blind = None
        try:
            blind = setup(*self.named, DEFAULT)
            if training and len(training.labels) > 1:
                preparation.teach(blind.sources, training)
        except TrompeError as error:
            what = "could not learn the labels" if blind else "are left out"
            self.progress.say(lack := f"The default surrogates {what}: {error}")
            return blind or (setup(*self.named) if self.named else None), without_folders(lack)
        return blind, None

    def do(self, auditor: Auditor, paths: Sequence[Path]) -> None:
        cases, until = self.settings.cases, Deadline(self.settings.until.at - _REPORTING)
        clean = paths[
            : max(min(_CLEAN_FOR_A_CASE * cases, _MOST_CLEAN), cases) if cases else _MOST_CLEAN
        ]
        self._stage("clean photographs", auditor, clean, until.share(_CLEAN), attacks=False)
        self._stage("attacking", auditor, paths[:cases], until, attacks=True)

    def _stage(
        self, what: str, auditor: Auditor, paths: Sequence[Path], until: Deadline, attacks: bool
    ) -> None:
        store = Entries(self.folder, self.photographs, auditor, self.key)

        def entry(numbered: tuple[int, Path]) -> Entry | str | None:
            try:
                return store.of(*numbered, until, attacks)
            except TrompeError as error:
                return str(error)
            except OutOfTime:
                return None

        workers = usable_workers(self.settings.workers, self.settings.device)
        self.progress.start(what, len(paths))
        numbered = list(enumerate(paths))
        if attacks:  # the first is a probe, which takes long, so a short run does others before it
            numbered.insert(3, numbered.pop(0))
        with closing(mapped(entry, numbered, workers)) as done:
            for (_, path), found in zip(numbered, done, strict=True):
                if isinstance(found, str):
                    if self.problems.get(path.name) != (problem := without_folders(found)):
                        self.progress.say(f"failed: {found}")
                    self.problems[path.name] = problem
                elif found:
                    self.entries[path] = found
                self.progress.advance(isinstance(found, dict) and found["attacked"] >= attacks)


def _gives_gradients(detector: Detector | None) -> bool:
    with suppress(TrompeError):
        return detector is None or bool(Surrogate.of(detector))
    return False
