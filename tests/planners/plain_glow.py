"""GLOW as a plain loop over every layout: the oracle of the tests and of benchmarks/glow.py."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from trompe.values.boxes import giou, iou, normalised, to_corners


def plain_glow(start, layouts, literal=False, weight=1.0):
    """The image id, the score and {helper: label}, for a plan that `start_plan` made."""
    centres = normalised(start.boxes, start.width, start.height)
    victims, helpers = centres[start.victims], centres[start.helpers]
    targets = np.array(layouts.labels.positions(start.objects[at].label for at in start.victims))
    wanted, is_r3 = set(targets.tolist()), start.request.kind == "R3"
    all_labels, starts = layouts.label_ids.tolist(), layouts.starts.tolist()
    results = []
    for layout, image_id in enumerate(layouts.image_ids.tolist()):
        span = slice(starts[layout], starts[layout + 1])
        if not wanted.issubset(all_labels[span]):
            continue
        labels, boxes = layouts.label_ids[span], layouts.stored_centres[span].astype(float)

        same = targets[:, None] == labels
        overlaps = np.where(same, iou(to_corners(victims), to_corners(boxes)), -100)
        if literal:
            pairs = list(enumerate(overlaps.argmax(axis=1)))
        else:
            pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
            pairs = [pair for pair in pairs if same[pair]]
        s1 = sum(overlaps[pair] for pair in pairs) / len(victims)

        free = ~same.any(axis=0) if is_r3 else np.ones(len(labels), dtype=bool)
        if not literal:
            free[[box for _, box in pairs]] = False
        costs = np.abs(helpers[:, None] - boxes[free]).sum(axis=2)
        costs += 1 - giou(to_corners(helpers), to_corners(boxes[free]))
        rows, columns = linear_sum_assignment(costs)
        s2 = costs[rows, columns].mean() if len(rows) else 0.0

        share = (len(pairs) + len(rows)) / len(centres)
        rank = (1 if share > 0.95 else share, s1 - weight * s2, -image_id)
        results.append((rank, rows, labels[free][columns]))
    if not results:
        return None
    (_, score, negated_id), rows, labels = max(results, key=lambda result: result[0])
    chosen = {start.helpers[row]: layouts.labels[at] for row, at in zip(rows, labels, strict=True)}
    return -negated_id, score, chosen


def agrees(plan, expected):
    if expected is None:
        return "layout_id" not in plan.measures
    image_id, score, labels = expected
    return (
        plan.measures["layout_id"] == image_id
        and abs(plan.measures["layout_score"] - score) < 1e-9
        and all(plan.objects[index].label == label for index, label in labels.items())
    )
