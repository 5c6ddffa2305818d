"""How far a network's candidates are from a plan. It needs no training code, so it serves all.

Each planned object is matched, one to one, to the candidate that is nearest to reporting it: its
leader. Leaders are pushed over the threshold, and anything else that would be reported, under it.
"""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import softplus
from torchvision.ops import box_iou

from trompe.boxes import iou
from trompe.detectors.candidates import Candidates
from trompe.detectors.surrogate import Surrogate
from trompe.plan import MATCH_IOU, Plan

K = lambda n, d: float(os.environ.get(n, d))
VICTIM_WEIGHT = K("VW", 3.0)
_MARGIN = K("MG", 1.0)  # in log-odds, on either side of the threshold
_SHARPNESS = K("SH", 2.0)
_BOX_WEIGHT = K("BW", 5.0)
_NEAREST = int(K("NE", 200))  # candidates considered for each object
_MOST_STRAYS = 500


@dataclass(frozen=True)
class Goal:
    """A plan in one surrogate's terms. Objects to hide are absent: what is there is a stray."""

    boxes: Tensor  # [P,4]
    classes: Tensor  # [P]
    is_victim: Tensor  # [P]
    hidden: Tensor  # [H,4]
    reported: Tensor  # [C]
    threshold: float  # as log-odds
    nms: float

    @classmethod
    def of(cls, plan: Plan, surrogate: Surrogate) -> "Goal":
        device = surrogate.device
        boxes = torch.tensor(plan.boxes, dtype=torch.float32, device=device)
        shown = torch.tensor(
            [o.label is not None for o in plan.objects], dtype=torch.bool, device=device
        )
        victims = torch.tensor(
            [o.role == "victim" for o in plan.objects], dtype=torch.bool, device=device
        )
        shown &= ~torch.tensor(
            _covered(plan, surrogate.network.nms), dtype=torch.bool, device=device
        )
        columns = [surrogate.classes.position(o.label) if o.label else 0 for o in plan.objects]
        classes = torch.tensor(columns, dtype=torch.long, device=device)[shown]
        hidden = torch.tensor(
            [o.label is None for o in plan.objects], dtype=torch.bool, device=device
        )
        score = min(max(surrogate.detector.threshold, 0.01), 0.99)
        threshold = math.log(score / (1 - score))
        return cls(
            boxes[shown],
            classes,
            victims[shown],
            boxes[hidden & victims],
            surrogate.reported,
            threshold,
            surrogate.network.nms,
        )


def _covered(plan: Plan, nms: float) -> list[bool]:
    """Helpers that NMS would merge with a victim object or an earlier helper of their label."""
    overlaps, covered = iou(plan.boxes, plan.boxes), [False] * len(plan.objects)
    leading = plan.victims
    for index in plan.helpers:
        label = plan.objects[index].label
        covered[index] = any(
            overlaps[index, other] > max(nms, 0.5) and plan.objects[other].label == label
            for other in leading
        )
        leading += [] if covered[index] else [index]
    return covered


class Distance(NamedTuple):
    """`faults` counts what inference would get wrong: victim objects, strays, then helpers."""

    loss: Tensor
    faults: tuple[int, int, int]


def plan_distance(
    candidates: Candidates, goal: Goal, victim_weight: float = VICTIM_WEIGHT
) -> Distance:
    rows = _nearby_rows(candidates, goal)
    log_odds, boxes = candidates.log_odds(rows), candidates.boxes[rows]
    planned = log_odds[:, goal.classes].T  # [P,rows]
    top = log_odds.topk(min(2, log_odds.shape[1]), dim=1)
    runner_up = (
        top.values[:, -1] if log_odds.shape[1] > 1 else torch.full_like(top.values[:, 0], -1e4)
    )
    rival = torch.where(top.indices[:, 0] == goal.classes[:, None], runner_up, top.values[:, 0])
    costs = _shortfall(planned - goal.threshold) + K("RW", 1) * _shortfall(planned - rival)
    costs = costs + _BOX_WEIGHT * (_misplacement(goal.boxes, boxes) - K("TOL", 0.7)).relu()
    weights = torch.where(goal.is_victim, victim_weight, 1)
    objects, columns = _matching(costs * weights[:, None])

    taken = torch.zeros_like(costs, dtype=torch.bool)
    taken[:, columns] = True
    taken[objects, columns] = False
    lowest = costs[objects, columns].detach()
    softness = (K("T", 0.1) * lowest).clamp(min=0.1)[:, None]
    shares = (-costs.detach().masked_fill(taken, 1e6)[objects] / softness).softmax(1)
    loss = ((shares * costs[objects]).sum(1) * weights[objects]).sum()
    at_place = box_iou(goal.boxes, boxes.detach()) > MATCH_IOU
    shown = ((planned > goal.threshold) & (planned > rival) & at_place)[objects, columns]
    is_victim = goal.is_victim[objects]

    strays, stray_boxes = _strays(candidates, goal, rows[columns], goal.classes[objects])
    unhidden = (box_iou(stray_boxes, goal.hidden) > MATCH_IOU).any(1)
    reported = strays > goal.threshold
    stray_losses = _shortfall(goal.threshold - strays) * torch.where(unhidden, victim_weight, 1)
    # Many candidates share one object's features, so their sum would drown the leaders.
    crowding = max(int(reported.sum()) / max(len(goal.boxes), 1), 1) ** K("CR", 0.5)
    loss = loss + K("SW", 0.2) * stray_losses.sum() / crowding
    faults = torch.stack(
        [
            goal.is_victim.sum() - (shown & is_victim).sum() + (reported & unhidden).sum(),
            reported.sum(),
            (~goal.is_victim).sum() - (shown & ~is_victim).sum(),
        ]
    )
    return Distance(loss, tuple(faults.tolist()))


def _shortfall(lead: Tensor) -> Tensor:
    return softplus(_MARGIN - lead, beta=_SHARPNESS)


def _misplacement(wanted: Tensor, boxes: Tensor) -> Tensor:
    """[P,N]: about −log IoU for boxes that overlap, but it keeps a slope for those that do not."""
    a, b = wanted[:, None], boxes[None]
    size_a, size_b = (a[..., 2:] - a[..., :2]).clamp(min=1), (b[..., 2:] - b[..., :2]).clamp(min=1)
    shift = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]).abs() / 2
    return torch.maximum((size_a / size_b).log().abs(), 4 * shift / (size_a + size_b)).sum(-1)


@torch.no_grad()
def _nearby_rows(candidates: Candidates, goal: Goal) -> Tensor:
    nearest = [
        _misplacement(boxes, candidates.boxes)
        .topk(min(_NEAREST, len(candidates.boxes)), largest=False)
        .indices
        for boxes in goal.boxes.split(16)
    ]
    return torch.cat(nearest).unique()


def _matching(costs: Tensor) -> tuple[Tensor, Tensor]:
    objects, columns = linear_sum_assignment(costs.detach().nan_to_num(1e6, 1e6).cpu().numpy())
    return torch.as_tensor(objects, device=costs.device), torch.as_tensor(
        columns, device=costs.device
    )


def _strays(
    candidates: Candidates, goal: Goal, leaders: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """The log-odds and boxes of the likeliest reports that the plan has no place for."""
    scores = candidates.best_scores()
    likeliest = scores.topk(min(_MOST_STRAYS, len(scores)))
    worth_a_look = likeliest.values.logit() > goal.threshold - 2 * _MARGIN
    worth_a_look[:1] = True  # so that a plan with nothing in it still has a gradient
    rows = likeliest.indices[worth_a_look]
    boxes = candidates.boxes[rows].detach()
    merged = rows[:, None] == leaders
    if not candidates.one_to_one:
        merged |= box_iou(boxes, candidates.boxes[leaders].detach()) > goal.nms
    log_odds = candidates.log_odds(rows)
    allowed = torch.zeros_like(log_odds).index_add_(1, classes, merged.to(log_odds.dtype)) > 0
    return log_odds.masked_fill(allowed | ~goal.reported, -1e4).amax(1), boxes
