"""The plan for a request to hide objects."""

from trompe.context import Context
from trompe.plan import Plan
from trompe.planners.start import start_plan
from trompe.request import Request
from trompe.scene import Scene


def plan_hiding(scene: Scene, request: Request, context: Context) -> Plan:
    """Hide what is asked, and then the helpers in most conflict until the rest is consistent."""
    plan = start_plan(scene, request, context)
    staying = sorted(plan.helpers, key=lambda index: plan.objects[index].score)
    labels = scene.labels
    hidden = []
    while (conflicts := context.cooccurrence.conflicts([labels[at] for at in staying])).any():
        hidden.append(staying.pop(int(conflicts.argmax())))
    if not hidden:
        return plan
    names = ", ".join(dict.fromkeys(labels[index] for index in hidden))
    return plan.relabel(dict.fromkeys(hidden)).noting(
        f"The plan hides {len(hidden)} more ({names}), or the rest would fail the clique check."
    )
