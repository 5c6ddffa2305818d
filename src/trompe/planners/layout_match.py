"""GLOW's score of one training layout against a scene: its equations 3 and 4."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trompe.boxes import Floats, Ints, giou, iou, to_corners
from trompe.context.layouts import Layouts


@dataclass(frozen=True, eq=False)
class Query:
    """A scene as GLOW sees it. Boxes are normalised (cx, cy, w, h)."""

    victims: dict[str, Floats]  # target label → the boxes that are to take it
    helpers: Floats
    weight: float  # λ
    literal: bool  # victim objects may share a box, and leave it free for a helper
    exact_count: bool  # R3: no helper may be matched to a box of a target

    @property
    def victim_count(self) -> int:
        return sum(map(len, self.victims.values()))


class Match(NamedTuple):
    layout: int
    score: float
    matched: int  # victim objects and helpers
    labels: dict[int, str]  # by position among the helpers


def matching_costs(first: Floats, second: Floats) -> Floats:
    """[N, M]: L1 + (1 − GIoU)."""
    l1 = sum(np.abs(first[:, axis, None] - second[:, axis]) for axis in range(4))
    return l1 + 1 - giou(to_corners(first), to_corners(second))


def match_layout(query: Query, layouts: Layouts, layout: int) -> Match:
    boxes = np.arange(layouts.starts[layout], layouts.starts[layout + 1])
    centres, label_ids = layouts.centres(boxes), layouts.label_ids[boxes]
    remaining = np.ones(len(boxes), dtype=bool)
    overlaps: list[float] = []
    for target, victims in query.victims.items():
        same = np.flatnonzero(label_ids == layouts.labels.position(target))
        ious = iou(to_corners(victims), to_corners(centres[same]))
        if query.literal:
            overlaps += ious.max(axis=1).tolist()
        else:
            rows, columns = _cheapest_matching(-ious)
            overlaps += ious[rows, columns].tolist()
            remaining[same[columns]] = False
        if query.exact_count:
            remaining[same] = False
    s1 = sum(overlaps) / query.victim_count

    costs = matching_costs(query.helpers, centres[remaining])
    rows, columns = _cheapest_matching(costs)
    s2 = float(costs[rows, columns].mean()) if len(rows) else 0.0
    labels = [layouts.labels[at] for at in label_ids[remaining][columns]]
    by_helper = dict(zip(rows.tolist(), labels, strict=True))
    return Match(layout, s1 - query.weight * s2, len(overlaps) + len(rows), by_helper)


def _cheapest_matching(costs: Floats) -> tuple[Ints, Ints]:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(costs)
