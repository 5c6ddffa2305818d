"""How far a mosaic of views is from a plan. Unlike `plan_distance`, it is never satisfied."""

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torchvision.ops import box_iou

from trompe.detectors.candidates import Candidates
from trompe.labels import Labels
from trompe.perturbers.views import Mosaic
from trompe.plan import Plan, PlannedObject

_HIGH, _LOW = 4.0, -2.0  # log-odds to aim for, well clear of any victim's threshold


def importance(item: PlannedObject) -> float:
    return 4.0 if item.role == "victim" else 1.0 if item.changes else 0.25


def view_loss(candidates: Candidates, view: Mosaic, plan: Plan, classes: Labels) -> Tensor:
    """Raise each object's planned label on the candidates that fit it, and lower all others."""
    considered, raised = (5, 1) if candidates.one_to_one else (40, 8)
    overlaps = box_iou(candidates.boxes.new_tensor(view.boxes), candidates.boxes.detach())
    nearest = overlaps.nan_to_num().topk(min(considered, overlaps.shape[1]), dim=1)
    everything = candidates.log_odds(nearest.indices.flatten()).unflatten(0, nearest.indices.shape)
    losses = []
    for index, log_odds, overlap in zip(view.objects, everything, nearest.values, strict=True):
        item = plan.objects[index]
        log_odds = log_odds - 20 * (0.45 - overlap[:, None]).relu()  # a poor fit counts for less
        loss = log_odds.new_zeros(())
        if item.label is not None:
            column = classes.position(item.label)
            leading = log_odds[:, column].topk(min(raised, len(log_odds))).values
            loss = softplus(_HIGH - leading).mean()
            log_odds = log_odds.index_fill(1, torch.tensor(column, device=log_odds.device), -1e4)
        loss = loss + softplus(log_odds.flatten().logsumexp(0) - _LOW) / 2
        losses.append(importance(item) * loss)
    return torch.stack(losses).sum()
