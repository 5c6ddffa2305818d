"""The figures that every plan carries, whichever planner made it."""

import numpy as np

from trompe.boxes import normalised
from trompe.context import Context
from trompe.plan import Plan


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
