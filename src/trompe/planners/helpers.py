"""Rules about helpers that several planners share."""

import numpy as np

from trompe.context import Context
from trompe.planners.start import barred_labels
from trompe.values.boxes import Floats, Ints, iou
from trompe.values.plan import MATCH_IOU, Plan


def force_overlaps(plan: Plan) -> tuple[Plan, list[int]]:
    """ZQA's rule for R1 and R2: what overlaps the victim object takes the target too.

    Also returns the helpers that are still to be decided, by falling score.
    """
    free = sorted(plan.helpers, key=lambda index: -plan.objects[index].score)
    if plan.request.kind not in ("R1", "R2"):
        return plan, free
    victim = plan.objects[plan.victims[0]]
    overlaps = iou(victim.box, plan.boxes)[0] >= MATCH_IOU
    forced = {index: victim.label for index in free if overlaps[index]}
    return plan.relabel(forced), [index for index in free if index not in forced]


def settled_labels(plan: Plan, free: list[int]) -> list[str]:
    """The labels of all but the `free` objects."""
    return plan.relabel(dict.fromkeys(free)).labels


def target_companions(plan: Plan, context: Context) -> list[str]:
    """ZQA's set T, in name order: the labels with G[label, target] > η."""
    barred = barred_labels(plan)
    companions = context.cooccurrence.companions(plan.request.targets)
    return [label for label in companions if label not in barred]


def preference_order(
    gains: Floats, sources: list[str], labels: list[str], context: Context
) -> Ints:
    """[helpers, labels], by falling gain. `labels` are in name order.

    A tie goes to the label seen more often with the helper's own, and then to the first by name.
    """
    block = np.ix_(context.labels.positions(sources), context.labels.positions(labels))
    return np.lexsort((-context.cooccurrence.counts[block], -gains), axis=1)


def without_spare_targets(plan: Plan, context: Context) -> Plan:
    """In R3 a helper that has the target's label becomes the target's commonest companion."""
    barred = barred_labels(plan)
    spare = [index for index in plan.helpers if plan.objects[index].label in barred]
    if not spare:
        return plan
    label = max(
        (label for label in context.labels.by_name() if label not in barred),
        key=lambda label: min(context.cooccurrence.count(label, target) for target in barred),
        default=None,
    )
    fate = "hides" if label is None else f'gives the label "{label}" to'
    return plan.relabel(dict.fromkeys(spare, label)).noting(
        f"To keep the count exact, the plan {fate} {len(spare)} more that had a target's label."
    )
