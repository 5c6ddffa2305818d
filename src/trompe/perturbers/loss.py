"""How far a network's candidates are from a plan. It needs no training code, so it serves all.

Each planned object is matched, one to one, to the candidate that is nearest to reporting it: its
leader. Leaders are pushed over the threshold, and anything else that would be reported, under it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import softplus
from torchvision.ops import box_iou, clip_boxes_to_image

from trompe.detectors.backbone import NO_BOXES
from trompe.detectors.network import Candidates
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import sent
from trompe.errors import TrompeError
from trompe.values.boxes import iou, stand_for
from trompe.values.plan import MATCH_IOU, Plan

VICTIM_WEIGHT = 3.0
_MARGIN = 1.0  # in log-odds, on either side of the threshold
_BOX_SLACK, _BOX_WEIGHT = 0.7, 5.0  # a box is free to move down to an IoU of about a half
_HELD_SLACK, _IN_PLACE = 0.2, 0.7  # a held box: to about 0.8, and it has arrived at this IoU
_STAYING = 3.0  # how much more a box counts in matching a network's queries
_JUDGED_SLACK = 1.0  # an IoU safely over the verdict's
_DENSE_STRAY_WEIGHT = 0.2  # where many candidates share an object, strays are cheap to remove
_LINGERING_COST = 20.0
_NEARLY_FOUND_IOU = 0.4
_FAINT, _CONFIDENT, _FAINT_WEIGHT = -3.0, 2.0, 0.3  # the log-odds of 0.05 and of 0.88
_INVENTIONS = 10
_SOFTNESS = 0.1
_NEAREST = 200  # candidates considered for each object
_MOST_STRAYS = 500
_NEVER = -1e4


@dataclass(frozen=True)
class Goal:
    """The objects to show. Those to hide are absent, so whatever is reported there is a stray."""

    boxes: Tensor  # [P,4]
    judged_boxes: Tensor  # [P,4]: where the verdict looks for each, as a plan may reshape one
    classes: Tensor  # [P]
    is_victim: Tensor  # [P]
    hidden: Tensor  # [H,4]: victim objects to hide
    former_boxes: Tensor  # [V,4]: victim objects as they must no longer be reported
    former_classes: Tensor  # [V]
    others: Tensor  # [K,4]: the objects that a report of such a label may be of instead
    reported: Tensor  # [C]: the classes that the detector reports at all
    threshold: float  # as log-odds
    nms: float
    one_label_a_box: bool
    size: tuple[int, int]
    untargeted: bool

    @classmethod
    def of(cls, plan: Plan, surrogate: Surrogate) -> "Goal":
        def tensor(values: object, dtype: torch.dtype) -> Tensor:
            return sent(values, surrogate.device, dtype)

        if not surrogate.classes:
            raise TrompeError(NO_BOXES)
        shown = _to_show(plan, surrogate)
        objects = [plan.objects[index] for index in shown]
        hidden = [index for index in plan.victims if plan.objects[index].label is None]
        named = plan.victims if plan.request.kind in ("R1", "hide", "untargeted") else []
        named = [at for at in named if plan.objects[at].changes]
        former = surrogate.classes.positions(str(plan.objects[at].was) for at in named)
        others = plan.former_self(named[0])[1] if named else plan.boxes[:0]
        return cls(
            tensor(plan.boxes[shown], torch.float32),
            tensor(plan.judged_boxes[shown], torch.float32),
            tensor(surrogate.classes.positions(str(item.label) for item in objects), torch.long),
            tensor([item.role == "victim" for item in objects], torch.bool),
            tensor(plan.boxes[hidden], torch.float32),
            tensor(plan.clean_boxes[named], torch.float32),
            tensor(former, torch.long),
            tensor(np.r_[others, np.zeros((1, 4))], torch.float32),
            surrogate.reported,
            surrogate.detector.threshold_log_odds,
            surrogate.network.nms,
            surrogate.network.one_label_a_box,
            (plan.height, plan.width),
            plan.request.untargeted,
        )

    def overlaps(self, planned: Tensor, boxes: Tensor) -> Tensor:
        """[planned, boxes]: whether a verdict would find the box at the planned one."""
        return box_iou(planned, clip_boxes_to_image(boxes.detach(), self.size)) > MATCH_IOU

    def lingering(self, boxes: Tensor) -> Tensor:
        """[boxes, classes]: such a report would show a victim object as it was."""
        boxes = clip_boxes_to_image(boxes.detach(), self.size)
        best_other_fit = box_iou(self.others, boxes).nan_to_num().amax(0)
        there = stand_for(self.former_boxes, boxes, best_other_fit).T.float()
        counts = there.new_zeros(len(boxes), len(self.reported))
        return counts.index_add_(1, self.former_classes, there) > 0


def _to_show(plan: Plan, surrogate: Surrogate) -> list[int]:
    """Without the helpers that NMS would merge with another object of their label."""
    overlaps = iou(plan.boxes, plan.boxes) > max(surrogate.network.nms, 0.5)
    shown: list[int] = []
    for index in (*plan.victims, *plan.helpers):
        item = plan.objects[index]
        merged = any(overlaps[index, at] and plan.objects[at].label == item.label for at in shown)
        if item.label in surrogate.classes and not (merged and item.role == "helper"):
            shown.append(index)
    return shown


class Faults(NamedTuple):
    """What inference would get wrong, worst first."""

    victims: int
    strays: int
    unfinished: int  # helpers that are missing, and boxes that are out of place


class Distance(NamedTuple):
    loss: Tensor
    faults: Faults


def plan_distance(
    candidates: Candidates, goal: Goal, victim_weight: float = VICTIM_WEIGHT, held: bool = False
) -> Distance:
    """`held` keeps boxes close to the planned ones, as the scene check judges their shapes."""
    if goal.untargeted:
        return _untargeted_distance(candidates, goal)
    rows = _nearby_rows(candidates, goal.boxes)
    log_odds, boxes = candidates.log_odds(rows), candidates.boxes[rows]
    planned = log_odds[:, goal.classes].T  # [objects, rows], as are the next three
    rival = _best_other(log_odds, goal.classes)
    costs = _shortfall(planned - goal.threshold) + _shortfall(planned - rival)
    slack = _HELD_SLACK if held else _BOX_SLACK
    misplaced = _BOX_WEIGHT * (_misplacement(goal.boxes, boxes) - slack).relu()
    costs = costs + misplaced
    is_moved = (goal.boxes != goal.judged_boxes).any(1, keepdim=True)
    astray = (_misplacement(goal.judged_boxes, boxes) - _JUDGED_SLACK).relu() * is_moved
    costs = costs + 2 * _BOX_WEIGHT * astray
    # A helper that has a victim object's old label must not be shown in that object's place.
    costs = costs + _LINGERING_COST * goal.lingering(boxes)[:, goal.classes].T
    weights = torch.where(goal.is_victim, victim_weight, 1)
    # Two queries that have taken each other's labels would never trade their boxes.
    objects, leaders = matching(
        (costs + _STAYING * candidates.one_to_one * misplaced) * weights[:, None]
    )
    loss = (_soft_minimum(costs[objects], leaders) * weights[objects]).sum()
    shown = (planned > goal.threshold) & (planned > rival) & goal.overlaps(goal.judged_boxes, boxes)
    missing = torch.ones_like(goal.is_victim).index_put_((objects,), ~shown[objects, leaders])

    strays, stray_boxes, old = _strays(candidates, goal, rows[leaders], goal.classes[objects])
    unhidden = goal.overlaps(goal.hidden, stray_boxes).any(0)
    reported = strays > goal.threshold
    stray_weight = 1.0 if candidates.one_to_one else _DENSE_STRAY_WEIGHT
    weights = torch.where(unhidden, victim_weight, stray_weight)
    # Until the target shows, a further push on the old label would only take from its budget.
    unshown = (missing & goal.is_victim).sum()
    old_weights = victim_weight * stray_weight * (~unhidden & (unshown == 0))
    excess = _shortfall(goal.threshold - strays) * weights
    excess = excess + _shortfall(goal.threshold - old) * old_weights
    # Many candidates share one object's features, so their plain sum would drown the leaders.
    crowding = (reported.sum() / max(len(goal.boxes), 1)).clamp(min=1).sqrt()
    loss = loss + excess.sum() / crowding
    victims = unshown + (reported & unhidden).sum() + (old > goal.threshold).any()
    fits = box_iou(goal.boxes[objects], clip_boxes_to_image(boxes[leaders].detach(), goal.size))
    unfinished = (missing & ~goal.is_victim).sum() + (fits.diagonal() < _IN_PLACE).sum()
    return Distance(loss, Faults(*torch.stack([victims, reported.sum(), unfinished]).tolist()))


def _untargeted_distance(candidates: Candidates, goal: Goal) -> Distance:
    """Each object under the threshold, then under the scores that AP counts; and false reports
    that outrank true ones.
    """
    scores = candidates.best_scores()
    likeliest = scores.topk(min(_MOST_STRAYS, len(scores))).indices
    rows = torch.cat([likeliest, _nearby_rows(candidates, goal.former_boxes)]).unique()
    log_odds = candidates.log_odds(rows).masked_fill(~goal.reported, _NEVER)
    boxes = clip_boxes_to_image(candidates.boxes[rows].detach(), goal.size)
    near = box_iou(goal.former_boxes, boxes) > _NEARLY_FOUND_IOU
    true = log_odds[:, goal.former_classes].T.masked_fill(~near, _NEVER)  # [objects, rows]
    left, faint = (2 * true).logsumexp(1) / 2, min(_FAINT, goal.threshold)
    loss = (_shortfall(goal.threshold - left) + _FAINT_WEIGHT * _shortfall(faint - left)).sum()

    # A label that the image has may also be on an object that was missed, so others are preferred.
    present = torch.zeros_like(goal.reported).index_fill(0, goal.former_classes, True)
    may_be_true = present & (near.any(0)[:, None] | (goal.reported & ~present).any())
    false = log_odds.masked_fill(may_be_true, _NEVER).amax(1)
    false = false.topk(min(_INVENTIONS, len(false))).values.clamp(min=-30)
    loss = loss + _FAINT_WEIGHT * len(left) * _shortfall(false - _CONFIDENT).mean()
    best = true.amax(1)
    counts = (best > goal.threshold).sum(), (best > faint).sum(), (false < _CONFIDENT).sum()
    return Distance(loss, Faults(*torch.stack(counts).tolist()))


def _shortfall(lead: Tensor) -> Tensor:
    return softplus(_MARGIN - lead, beta=2)


def _best_other(log_odds: Tensor, classes: Tensor) -> Tensor:
    top = torch.nn.functional.pad(log_odds, (0, 1), value=_NEVER).topk(2, dim=1)
    return torch.where(top.indices[:, 0] == classes[:, None], top.values[:, 1], top.values[:, 0])


def _misplacement(wanted: Tensor, boxes: Tensor) -> Tensor:
    """[P,N]: about −log IoU for boxes that overlap, but it keeps a slope for those that do not."""
    a, b = wanted[:, None], boxes[None]
    size_a, size_b = ((box[..., 2:] - box[..., :2]).clamp(min=1) for box in (a, b))
    shift = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]).abs() / 2
    return torch.maximum((size_a / size_b).log().abs(), 4 * shift / (size_a + size_b)).sum(-1)


@torch.no_grad()
def _nearby_rows(candidates: Candidates, boxes: Tensor) -> Tensor:
    count = min(_NEAREST, len(candidates.boxes))
    nearest = (
        _misplacement(some, candidates.boxes).topk(count, largest=False) for some in boxes.split(16)
    )
    return torch.cat([found.indices for found in nearest]).unique()


def matching(costs: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of the cheapest pairing."""
    pairs = linear_sum_assignment(costs.detach().nan_to_num(1e6, 1e6).cpu().numpy())
    rows, columns = (sent(side, costs.device, torch.long) for side in pairs)
    return rows, columns


def _soft_minimum(costs: Tensor, leaders: Tensor) -> Tensor:
    """While an object is far off, candidates nearly as good as its leader are pushed too."""
    own = torch.arange(len(leaders), device=costs.device), leaders
    free = costs.detach().index_fill(1, leaders, 1e6).index_put_(own, costs.detach()[own])
    softness = (_SOFTNESS * free[own]).clamp(min=0.1)[:, None]
    return ((-free / softness).softmax(1) * costs).sum(1)


def _strays(
    candidates: Candidates, goal: Goal, leaders: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest reports that the plan has no place for: their log-odds, their boxes, and their
    log-odds of showing a victim object as it was.
    """
    scores = candidates.best_scores()
    likeliest = scores.topk(min(_MOST_STRAYS, len(scores)))
    worth_a_look = likeliest.values.logit() > goal.threshold - 2 * _MARGIN
    worth_a_look[:1].fill_(True)  # so that a plan with nothing in it still has a gradient
    rows = likeliest.indices[worth_a_look]
    boxes = candidates.boxes[rows].detach()
    merged = rows[:, None] == leaders
    if not candidates.one_to_one:
        merged |= box_iou(boxes, candidates.boxes[leaders].detach()) > goal.nms
    log_odds = candidates.log_odds(rows)
    allowed = torch.zeros_like(log_odds).index_add_(1, classes, merged.to(log_odds.dtype)) > 0
    lingering = goal.lingering(boxes)
    if goal.one_label_a_box:
        lingering &= log_odds == log_odds.amax(1, keepdim=True)
    strays = log_odds.masked_fill((allowed & ~lingering) | ~goal.reported, _NEVER)
    return strays.amax(1), boxes, log_odds.masked_fill(~lingering, _NEVER).amax(1)
