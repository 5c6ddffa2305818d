"""GLOW's score of a training layout against a scene (its equations 3 and 4), and the best of all.

The search is exact, though few layouts need a Hungarian matching. Letting every object have its
favourite box can only raise s1 and lower s2. That bound is cheap for thousands of layouts at once,
and a layout whose bound is under the best score cannot win.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trompe.context.layouts import Layouts
from trompe.values.boxes import Floats, Ints, giou, iou, to_corners

ENOUGH_MATCHED = 0.95
_ROUNDING = 1e-9
_FIRST_BATCH, _LARGEST_BATCH = 2_000, 64_000  # pairs of boxes; the largest stays in the cache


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


def best_match(query: Query, layouts: Layouts) -> Match | None:
    """The highest score, and the lowest image id on a tie. None if no layout has the targets."""
    candidates, s1_bounds, helpers_matched = _candidates(query, layouts)
    best: Match | None = None
    floor = -np.inf
    for batch in _batches(layouts.sizes[candidates] * max(len(query.helpers), 1)):
        batch = batch[s1_bounds[batch] >= floor]
        if not len(batch):
            break
        s2_bounds = _s2_bounds(query, layouts, candidates[batch], helpers_matched[batch])
        bounds = s1_bounds[batch] - query.weight * s2_bounds
        for at in np.argsort(-bounds):
            if bounds[at] < floor:
                break
            match = match_layout(query, layouts, int(candidates[batch[at]]))
            if best is None or (match.score, -match.layout) > (best.score, -best.layout):
                best, floor = match, match.score - _ROUNDING
    return best


def _candidates(query: Query, layouts: Layouts) -> tuple[Ints, Floats, Ints]:
    """The layouts that match enough objects, by falling bound on s1.

    With them come that bound, and how many helpers each has boxes for.
    """
    of_target = {target: layouts.with_label(target) for target in query.victims}
    # Per target: the layouts that hold it, where their boxes of it begin, and how many they are.
    holdings = {
        target: np.unique(layouts.owners[boxes], return_index=True, return_counts=True)
        for target, boxes in of_target.items()
    }
    holders = np.concatenate([holding[0] for holding in holdings.values()])
    candidates, targets_held = np.unique(holders, return_counts=True)
    candidates = candidates[targets_held == len(holdings)]
    if not len(candidates):
        return candidates, np.zeros(0), candidates

    overlap = np.zeros(len(candidates))
    victims_matched, boxes_left = np.zeros_like(candidates), layouts.sizes[candidates]
    for target, victims in query.victims.items():
        holders, begins, numbers = holdings[target]
        among = np.searchsorted(holders, candidates)
        corners = to_corners(layouts.centres(of_target[target]))
        for victim in to_corners(victims):
            overlap += np.maximum.reduceat(iou(victim, corners)[0], begins)[among]
        taken = np.minimum(numbers[among], len(victims))
        victims_matched += len(victims) if query.literal else taken
        boxes_left -= numbers[among] if query.exact_count else 0 if query.literal else taken

    helpers_matched = np.minimum(boxes_left, len(query.helpers))
    matched = victims_matched + helpers_matched
    enough = matched > ENOUGH_MATCHED * (query.victim_count + len(query.helpers))
    kept = np.flatnonzero(enough if enough.any() else matched == matched.max())
    kept = kept[np.argsort(-overlap[kept])]
    return candidates[kept], overlap[kept] / query.victim_count, helpers_matched[kept]


def _s2_bounds(query: Query, layouts: Layouts, batch: Ints, helpers_matched: Ints) -> Floats:
    """The mean cost of the best-off helpers, if each could have its cheapest box."""
    if not len(query.helpers):
        return np.zeros(len(batch))
    boxes, begins = layouts.boxes_of(batch)
    costs = matching_costs(query.helpers, layouts.centres(boxes))
    if query.exact_count:
        costs[:, np.isin(layouts.label_ids[boxes], layouts.labels.positions(query.victims))] = (
            np.inf
        )
    cheapest = np.sort(np.minimum.reduceat(costs, begins, axis=1), axis=0)  # [helpers, layouts]
    counted = np.arange(len(query.helpers))[:, None] < helpers_matched
    return cheapest.sum(axis=0, where=counted) / np.maximum(helpers_matched, 1)


def _batches(work: Ints) -> Iterator[Ints]:
    """Runs of positions, small at first, so that a good score is known before most of the work."""
    totals = np.cumsum(work)
    start, size = 0, _FIRST_BATCH
    while start < len(work):
        end = min(int(np.searchsorted(totals, totals[start] + size)) + 1, len(work))
        yield np.arange(start, end)
        start, size = end, min(size * 3, _LARGEST_BATCH)
