"""The plan for a request to hide objects."""

from trompe.context import Context
from trompe.plan import Plan
from trompe.planners.start import start_plan
from trompe.request import Request
from trompe.scene import Scene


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
