"""Planning and checking a scene, which needs no model."""

from collections.abc import Callable
from typing import Any

from trompe.cases import Case, check_planner
from trompe.context import Context, Pspm, load_context, load_pspm
from trompe.defences.finding import Finding
from trompe.defences.load import load_defence
from trompe.planners import DEFAULT_PLANNER, load_planner, make_plan
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene


def plan_scene(
    scene: Scene,
    request: Request | str,
    *,
    planner: str | Callable[..., Plan] | None = None,
    context: PathLike | Context = "coco",
    seed: int = 0,
    pspm: PathLike | Pspm | None = None,
    picture: str | None = None,
    **options: Any,
) -> Plan:
    """`options` are the planner's. With `picture`, an image's digest, it is `attack`'s own plan."""
    known, table = load_context(context), None if pspm is None else load_pspm(pspm)
    chosen = load_planner(planner or DEFAULT_PLANNER, **options)
    check_planner(chosen, known, table)
    asked = Request(request) if isinstance(request, str) else request
    known.labels.positions(scene.labels)
    identity = picture or digest(scene.boxes.round().tolist())
    case = Case.draw(identity, scene, asked, known, seed)
    return make_plan(scene, case.request, known, chosen, case.generator(seed, "plan"), table)


def check_scene(
    scene: Scene,
    *,
    defence: str | Callable[..., Any] = "clique",
    context: PathLike | Context = "coco",
) -> Finding:
    """For a defence that looks at labels and boxes alone."""
    known = load_context(context)
    known.labels.positions(scene.labels)
    return load_defence(defence, context=known)(scene)
