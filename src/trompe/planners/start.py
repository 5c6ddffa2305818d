"""Where every planner starts: the victim objects chosen and relabelled, the helpers as found."""

from collections import Counter
from dataclasses import replace

import numpy as np

from trompe.boxes import as_box, normalised, to_corners
from trompe.context import Context
from trompe.errors import TrompeError
from trompe.labels import Labels, label_key
from trompe.limits import MAX_PLANNED_OBJECTS
from trompe.plan import Plan, PlannedObject
from trompe.request import ALL, Request
from trompe.scene import Scene
from trompe.seeds import generator
from trompe.selectors import select_object, with_label


def start_plan(scene: Scene, request: Request, context: Context) -> Plan:
    """`request` is one that `resolve_request` returned."""
    if len(scene.objects) > MAX_PLANNED_OBJECTS:
        raise TrompeError(
            f"the scene has {len(scene.objects):,} objects, and a plan may have "
            f"{MAX_PLANNED_OBJECTS:,}; raise the detector's threshold"
        )
    context.labels.positions(scene.labels)
    targets = sorted(map(context.labels.spelling, request.targets), key=label_key)
    victims = _choose_victims(scene, request, targets, context)
    objects = tuple(
        PlannedObject(victims[index], found.box, found.score, found.label, "victim")
        if index in victims
        else PlannedObject(found.label, found.box, found.score, found.label, "helper")
        for index, found in enumerate(scene.objects)
    )
    plan = Plan(scene.width, scene.height, objects, request)
    for target, number in (Counter(targets) - Counter(filter(None, victims.values()))).items():
        plan = _with_new_boxes(plan, target, number, context)
    return plan.noting(*_doubts(targets, context))


def _choose_victims(
    scene: Scene, request: Request, targets: list[str], context: Context
) -> dict[int, str | None]:
    if request.object is not None:
        return {select_object(scene, request.object, generator(0)): next(iter(targets), None)}
    if request.hide == ALL and ALL not in context.labels:
        return dict.fromkeys(range(len(scene.objects)))
    if request.hide is not None:
        return dict.fromkeys(with_label(scene, str(request.hide)))
    return _best_placed(scene, targets, context)


def _best_placed(scene: Scene, targets: list[str], context: Context) -> dict[int, str | None]:
    """GLOW's localisation: the boxes of highest w_target. Of mixed targets, best fit first."""
    wanted = Counter(targets)
    names = list(wanted)
    fits = np.array([context.placement.log_density(name, scene.centres) for name in names])
    victims: dict[int, str | None] = {}
    for flat in np.argsort(-fits, axis=None, kind="stable"):
        row, index = divmod(int(flat), len(scene.objects))
        if wanted[names[row]] and index not in victims:
            victims[index] = names[row]
            wanted[names[row]] -= 1
    return victims


def _with_new_boxes(plan: Plan, target: str, number: int, context: Context) -> Plan:
    taken = normalised(plan.boxes, plan.width, plan.height)
    corners = to_corners(context.placement.likely_boxes(target, number, taken)).clip(0, 1)
    boxes = corners * [plan.width, plan.height, plan.width, plan.height]
    added = (PlannedObject(target, as_box(box), 1.0, None, "victim") for box in boxes)
    return replace(plan, objects=(*plan.objects, *added)).noting(
        f'With too few objects to change, the plan adds {number} × "{target}" where one is likely.'
    )


def _doubts(targets: list[str], context: Context) -> list[str]:
    if pair := context.cooccurrence.offending_pair(targets):
        return [f"The targets are inconsistent in themselves: {pair}."]
    return [
        f'No training image has as many as {number} of "{target}".'
        for target, number in Counter(targets).items()
        if not context.multiplicity.images_holding(target, number)
    ]


def barred_labels(plan: Plan) -> Labels:
    """What no helper may be: in R3 the targets, since their number is asked for."""
    return Labels(plan.request.targets if plan.request.kind == "R3" else ())
