"""GLOW's planner: helpers take the labels of the training layout that is most like the scene."""

import math

from numpy.random import Generator

from trompe.context import Context
from trompe.errors import TrompeError
from trompe.planners.helpers import without_spare_targets
from trompe.planners.layout_match import Query, best_match
from trompe.planners.start import start_plan
from trompe.plugins.traits import declares
from trompe.values.boxes import normalised
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene


@declares(needs_layouts=True, needs_size=True)
def plan_glow(
    scene: Scene,
    request: Request,
    context: Context,
    rng: Generator,
    *,
    literal: bool = False,
    weight: float = 1.0,
) -> Plan:
    """The layout of highest s = s1 − λ·s2, where λ is `weight`."""
    if not 0 <= weight < math.inf:
        raise TrompeError(f"the weight of glow must be 0 or more, not {weight}")
    layouts = context.require_layouts("the glow planner")
    plan = start_plan(scene, request, context)
    centres = normalised(plan.boxes, plan.width, plan.height)
    victims = {
        target: centres[[index for index in plan.victims if plan.objects[index].label == target]]
        for target in sorted(set(map(context.labels.spelling, request.targets)), key=label_key)
    }
    helpers = plan.helpers
    query = Query(victims, centres[helpers], weight, literal, exact_count=request.kind == "R3")
    match = best_match(query, layouts)
    if match is None:
        note = f"No training image holds {' and '.join(victims)}, so there is no layout to follow."
        return without_spare_targets(plan.noting(note), context)

    name, image_id = str(layouts.image_names[match.layout]), int(layouts.image_ids[match.layout])
    plan = plan.relabel({helpers[at]: label for at, label in match.labels.items()}).noting(
        f"The plan follows the training image {name} (id {image_id}).",
        layout_image=name,
        layout_id=image_id,
        layout_score=match.score,
        layout_matched=match.matched,
    )
    if match.matched < len(plan.objects):
        plan = plan.noting(
            f"It matches only {match.matched} of the {len(plan.objects)} objects; "
            "unmatched helpers stay as they are."
        )
    return without_spare_targets(plan, context)
