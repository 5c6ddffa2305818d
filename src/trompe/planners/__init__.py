"""Planners: (scene, resolved request, context, random generator) → a label for each object."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from trompe.context import Context, Pspm
from trompe.errors import TrompeError, explained
from trompe.planners.helpers import without_spare_targets
from trompe.planners.start import measured, plan_hiding, start_plan as start_plan
from trompe.plugins.loading import Plugin, PluginLike, Spec, load_plugin
from trompe.storage.limits import MAX_PLANNED_OBJECTS
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene, checked_box

PLANNERS = {
    "single": "trompe.planners.baselines:plan_single",
    "agnostic": "trompe.planners.baselines:plan_agnostic",
    "same": "trompe.planners.baselines:plan_same",
    "zqa": "trompe.planners.zqa:plan_zqa",
    "zqa-pspm": "trompe.planners.zqa:plan_zqa_pspm",
    "few-query": "trompe.planners.zqa:plan_few_query",
    "glow": "trompe.planners.glow:plan_glow",
    "joint": "trompe.planners.joint:plan_joint",
}
DEFAULT_PLANNER = "joint"


def load_planner(given: PluginLike | None, base: Path = Path(), **options: Any) -> Plugin:
    if isinstance(given, str) and "pspm" in Spec.parse(given).options:
        raise TrompeError("a PSPM is not an option of the planner; give it with --pspm FILE")
    return load_plugin("planner", given or DEFAULT_PLANNER, PLANNERS, base, **options)


def make_plan(
    scene: Scene,
    request: Request,
    context: Context,
    planner: Plugin,
    rng: Generator,
    pspm: Pspm | None = None,
) -> Plan:
    """The planner's plan for a resolved request, with its measures."""
    if not request.needs_context:
        plan = plan_hiding(scene, request, context)
    elif not planner.source_hash:
        plan = planner(scene, request, context, rng, pspm=pspm)
    else:
        start = start_plan(scene, request, context)
        with explained(f"the planner {planner.name} failed"):
            plan = _checked(planner(scene, request, context, rng, pspm=pspm), start, context)
    return measured(plan, context)


def _checked(plan: object, start: Plan, context: Context) -> Plan:
    """A user's plan in the context's spelling, if it is one for this scene and request."""
    advice = "start from trompe.planners.start_plan(scene, request, context)"
    if not isinstance(plan, Plan):
        raise TrompeError(f"it returned {type(plan).__name__}, not a Plan; {advice}")
    if (plan.width, plan.height, plan.request) != (start.width, start.height, start.request):
        raise TrompeError(f"its plan is for another image size or request; {advice}")
    if len(plan.objects) > 2 * MAX_PLANNED_OBJECTS:
        raise TrompeError(f"its plan has more than {2 * MAX_PLANNED_OBJECTS:,} objects")
    objects = tuple(
        replace(
            item,
            label=None if item.label is None else context.labels.spelling(item.label),
            box=checked_box(item.box),
        )
        for item in plan.objects
    )
    # Through JSON and back, so that a plan that cannot be stored fails now and not later.
    stored = json.dumps(replace(plan, objects=objects).to_dict(), default=_plain)
    plan = Plan.from_dict(json.loads(stored))
    if _demands(plan) != _demands(start):
        raise TrompeError(f'its victim objects do not meet the request "{start.request}"; {advice}')
    return without_spare_targets(plan, context)


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TrompeError(f"its plan holds a {type(value).__name__}, which JSON cannot store")


def _demands(plan: Plan) -> Counter[tuple[str, Any]]:
    """What the request fixes: the victim objects' labels and, in R1, the box."""
    victims = [plan.objects[index] for index in plan.victims]
    in_place = plan.request.kind == "R1"
    return Counter(
        (label_key(item.label or ""), (item.clean_box or item.box) if in_place else None)
        for item in victims
    )
