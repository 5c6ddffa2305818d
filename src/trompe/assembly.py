"""Putting an attacker together from what the user named, and refusing what cannot work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trompe.attacker import Attacker
from trompe.cases import check_planner
from trompe.context import Context, Pspm, load_pspm
from trompe.defences.defence import Defence
from trompe.detectors.base import Detector
from trompe.errors import TrompeError, suggestion
from trompe.perturbers import load_perturber
from trompe.planners import DEFAULT_PLANNER, load_planner
from trompe.plugins.loading import Plugin
from trompe.storage.files import PathLike

Part = str | Callable[..., Any]


def make_attacker(
    surrogates: Sequence[Detector],
    context: Context,
    planner: Part | None,
    perturber: Part,
    seed: int = 0,
    pspm: PathLike | Pspm | None = None,
    planner_options: Mapping[str, Any] | None = None,
    perturber_options: Mapping[str, Any] | None = None,
    base: Path = Path(),
) -> Attacker:
    if not surrogates:
        raise TrompeError("an attack needs a surrogate; name one with --surrogate")
    for surrogate in reversed(surrogates):
        fitted = context.fitted_to(surrogate.labels)
    chosen = load_planner(planner or DEFAULT_PLANNER, base, **planner_options or {})
    table = None if pspm is None else load_pspm(pspm, base)
    check_planner(chosen, fitted, table)
    return Attacker(
        tuple(surrogate.keeping(fitted.labels) for surrogate in surrogates),
        surrogates[0],
        fitted,
        chosen,
        load_perturber(perturber, base, **perturber_options or {}),
        seed,
        table,
    )


def routed_options(
    options: Mapping[str, Any],
    planner: Part | None,
    perturber: Part,
    base: Path = Path(),
    others: Iterable[str] = (),
) -> list[dict[str, Any]]:
    """Those that the planner takes, and those that the perturber does. None means not set."""
    parts = [load_planner(planner or DEFAULT_PLANNER, base), load_perturber(perturber, base)]
    known = [name for part in parts for name in part.option_names]
    for key, value in options.items():
        if value is not None and key not in known:
            hint = suggestion(key, [*known, *others])
            raise TrompeError(
                f'neither {parts[0].name} nor {parts[1].name} has an option "{key}"{hint}'
            )
    return [{k: v for k, v in options.items() if k in part.option_names} for part in parts]


def default_perturber(surrogates: Sequence[Detector], victims: Sequence[Detector]) -> str:
    """`whitebox` stops as soon as the surrogates give way, which carries over to nothing else."""
    known = {surrogate.fingerprint for surrogate in surrogates}
    return "whitebox" if all(victim.fingerprint in known for victim in victims) else "transfer"


def pspm_conditions(
    surrogates: Sequence[Detector], perturber: Plugin, eps: object
) -> dict[str, Any]:
    return {
        "surrogates": [surrogate.name for surrogate in surrogates],
        "fingerprints": sorted(surrogate.fingerprint for surrogate in surrogates),
        "perturber": perturber.describe(),
        "eps": eps,
    }


def check_pspm(attacker: Attacker, eps: object) -> None:
    """A PSPM holds for what it was measured for. Any other use must be asked for."""
    if attacker.pspm is None:
        return
    then = attacker.pspm.measured_for
    now = pspm_conditions(attacker.detectors, attacker.perturber, eps)
    differences = {
        f"the surrogates {', '.join(then['surrogates'])}": then["fingerprints"]
        != now["fingerprints"],
        f"the perturber {then['perturber']['name']}": then["perturber"]["name"]
        != attacker.perturber.name,
        f"ε = {then['eps']}": then["eps"] != eps,
    }
    if found := [words for words, differs in differences.items() if differs]:
        raise TrompeError(
            f"the PSPM was measured for {' and '.join(found)}; build one for this attack, "
            "or pass --any-pspm (in a study, any_pspm = true)"
        )


def require_unseen_layouts(defence: Defence, attacker: Attacker) -> None:
    """GLOW copies a layout, so it passes by construction a check that holds the same one."""
    if defence.name != "layout" or attacker.planner.name != "glow" or defence.context is None:
        return
    if shared := attacker.context.shared_images(defence.context):
        raise TrompeError(
            f"glow plans from {shared:,} of the layout check's own images; build two contexts with "
            "--part 1/2 and --part 2/2, and give one as the defender's context"
        )
