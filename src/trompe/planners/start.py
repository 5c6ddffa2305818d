"""Where every planner starts: the victim objects chosen and relabelled, the helpers as found."""

from collections import Counter
from dataclasses import replace

import numpy as np

from trompe.context import Context
from trompe.errors import TrompeError
from trompe.storage.digests import generator
from trompe.storage.limits import MAX_PLANNED_OBJECTS
from trompe.values.boxes import as_box, normalised, to_corners
from trompe.values.labels import Labels, label_key
from trompe.values.plan import Plan, PlannedObject
from trompe.values.request import ALL, Request
from trompe.values.scene import Scene
from trompe.values.selectors import select_object, with_label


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
    if request.untargeted or (request.hide == ALL and ALL not in context.labels):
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


def plan_hiding(scene: Scene, request: Request, context: Context) -> Plan:
    """Hide what is asked and what lies on it, then the helpers in most conflict, if any are."""
    plan = start_plan(scene, request, context)
    in_the_way = plan.at_victims(plan.boxes)
    hidden = [index for index in plan.helpers if index in in_the_way]
    staying = sorted(set(plan.helpers) - set(hidden), key=lambda at: (plan.objects[at].score, at))
    labels = scene.labels
    while (conflicts := context.cooccurrence.conflicts([labels[at] for at in staying])).any():
        hidden.append(staying.pop(int(conflicts.argmax())))
    if not hidden:
        return plan
    names = ", ".join(dict.fromkeys(labels[index] for index in hidden))
    return plan.relabel(dict.fromkeys(hidden)).noting(
        f"The plan hides {len(hidden)} more ({names}), which would be reported at the same place "
        "or fail the clique check."
    )


def measured(plan: Plan, context: Context) -> Plan:
    """Adds `consistent` (the clique check), `changes`, and `placement` (the mean w_target)."""
    centres = normalised(plan.boxes, plan.width, plan.height)
    densities = [
        context.placement.density(label, centres[index])[0]
        for index in plan.victims
        if (label := plan.objects[index].label) is not None
    ]
    return plan.noting(
        consistent=context.cooccurrence.is_consistent(plan.labels),
        changes=sum(item.changes for item in plan.objects),
        placement=float(np.mean(densities)) if densities else None,
    )
