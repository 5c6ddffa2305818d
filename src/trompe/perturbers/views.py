"""Random views of the objects under attack, as unknown detectors might see them, and their loss.

Several small views share one canvas, so that a network with a fixed input is used in full.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import softplus
from torchvision.ops import box_iou

from trompe.detectors.network import Candidates
from trompe.detectors.tensors import sampled, sent
from trompe.values.boxes import Floats, Ints, areas, as_array, stand_for
from trompe.values.labels import Labels
from trompe.values.plan import Plan, PlannedObject

_SEEN_SIZES = (300, 1100)  # the longer side to which detectors resize an image
_PLAIN_SIZES, _PLAIN_SIDES = (300, 640), (96, 352)  # the same for a backbone, and of what it sees
_CLOSE_SIDES = (112, 256)  # of an object, as a backbone sees it to give it a label
_MOST_TILES = 3  # along one side
_TURN = math.radians(12)
_STRETCH = 0.2
_OVERFLOW = (1.15, 1.4)  # how much larger than its tile an object may be: as a rule, and at most
_VISIBLE_SHARE = 0.6
_GREY = 114
_GOOD_FIT, _POOR_FIT_COST = 0.45, 20  # an IoU, and the log-odds lost for each unit under it
_MOST_FORMER, _MOST_PARTS = 40, 1000
_HIGH, _LOW = 4.0, -2.0  # log-odds to aim for, well clear of any victim's threshold


class Mosaic(NamedTuple):
    canvas: Tensor  # [1,3,H,W]
    boxes: Floats  # [V,4]: where objects show on it
    objects: Ints  # [V]: which they are


def mosaic(
    image: Tensor,
    boxes: Floats,
    attention: Floats,
    canvas: tuple[int, int],
    rng: Generator,
) -> Mosaic:
    """Each view looks at one of `boxes`, drawn by `attention`."""
    height, width = image.shape[1:]
    extents = np.maximum(boxes[:, 2:] - boxes[:, :2], 4).max(axis=1)

    def draw() -> tuple[int, float]:
        seen_size = math.exp(rng.uniform(*np.log(_SEEN_SIZES)))
        return rng.choice(len(boxes), p=attention), seen_size / max(height, width)

    focus, scale = draw()
    count = int(np.clip(min(canvas) * _OVERFLOW[0] / (extents[focus] * scale), 1, _MOST_TILES))
    tile = np.array([canvas[1] // count, canvas[0] // count])
    transforms, shown, owners = [], [], []
    for position in range(count * count):
        if position:
            focus, scale = draw()
        scale = min(scale, tile.max() * rng.uniform(0.9, _OVERFLOW[1]) / extents[focus])
        linear, origin = _random_transform(boxes[focus], scale, tile, rng)
        moved = _transformed(boxes, linear, origin) + np.tile(tile / 2, 2)
        clipped = moved.clip(0, np.tile(tile, 2))
        visible = areas(clipped) > _VISIBLE_SHARE * areas(moved)
        visible[focus] = True
        corner = tile * [position % count, position // count]
        shown.append(clipped[visible] + np.tile(corner, 2))
        owners.append(np.flatnonzero(visible))
        transforms.append((linear, origin))
    views = _sampled(image, transforms, tile)
    joined = views.unflatten(0, (count, count)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    spare = (0, canvas[1] - joined.shape[2], 0, canvas[0] - joined.shape[1])
    return Mosaic(
        functional.pad(joined, spare)[None], as_array(np.concatenate(shown)), np.concatenate(owners)
    )


def plain_views(images: Sequence[Tensor], box: Floats, rng: Generator) -> list[Tensor]:
    """One view [1,3,h,w] of each image, the same for all."""
    scale = math.exp(rng.uniform(*np.log(_PLAIN_SIZES))) / max(images[0].shape[1:])
    tile = ((box[2:] - box[:2]) * scale).clip(*_PLAIN_SIDES).astype(int)
    transform = _random_transform(box, scale, tile, rng)
    return [_sampled(image, [transform], tile) for image in images]


def close_views(image: Tensor, box: Floats, rng: Generator) -> Tensor:
    """[2,3,h,w] of one object, which about fills them."""
    sides = np.maximum(box[2:] - box[:2], 4)
    scale = math.exp(rng.uniform(*np.log(_CLOSE_SIDES))) / math.sqrt(sides.prod())
    tile = (sides * scale).clip(*_PLAIN_SIDES).astype(int) // 16 * 16
    zooms = scale * rng.uniform(0.7, 1.1, 2)
    return _sampled(image, [_random_transform(box, zoom, tile, rng) for zoom in zooms], tile)


def _random_transform(
    box: Floats, scale: float, tile: Ints, rng: Generator
) -> tuple[Floats, Floats]:
    """A point p of the image shows at linear · (p − origin) from the middle of the tile."""
    angle, stretch = rng.uniform(-_TURN, _TURN), math.exp(rng.uniform(-_STRETCH, _STRETCH))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = turn * [scale * stretch * rng.choice([-1, 1]), scale / stretch]
    slack = np.maximum(np.abs(tile / scale - (box[2:] - box[:2])) / 2, 8)
    return linear, (box[:2] + box[2:]) / 2 + rng.uniform(-1, 1, 2) * slack


def _transformed(boxes: Floats, linear: Floats, origin: Floats) -> Floats:
    """By the inscribed ellipse: a turned box's own corners would overstate most objects."""
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - origin) @ linear.T
    halves = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (linear**2).T)
    return np.c_[centres - halves, centres + halves]


def _sampled(image: Tensor, transforms: Sequence[tuple[Floats, Floats]], tile: Ints) -> Tensor:
    """[views,3,h,w], grey outside the image."""
    half = np.array(image.shape[:0:-1]) / 2
    inverses = [
        np.c_[np.linalg.inv(linear) * (tile / 2) / half[:, None], origin / half - 1]
        for linear, origin in transforms
    ]
    theta = sent(np.array(inverses), image.device)
    xs, ys = (
        (torch.arange(side, device=image.device) * 2 + 1) / side - 1 for side in tile.tolist()
    )
    grid = theta[:, None, None, :, 0] * xs[:, None] + (
        theta[:, None, None, :, 1] * ys[:, None, None] + theta[:, None, None, :, 2]
    )
    # One tall grid, so that the gradient is gathered into one image and not into a copy a view.
    column = sampled(image - _GREY, grid.flatten(0, 1))
    return column.unflatten(1, (len(theta), -1)).transpose(0, 1) + _GREY


def importance(item: PlannedObject) -> float:
    return 4.0 if item.role == "victim" else 1.0 if item.changes else 0.25


def view_loss(candidates: Candidates, view: Mosaic, plan: Plan, classes: Labels) -> Tensor:
    """Raise each object's planned label on the candidates that fit it, and lower all others."""
    considered, raised = (5, 1) if candidates.one_to_one else (40, 8)
    boxes = sent(view.boxes, candidates.boxes.device)
    overlaps = box_iou(boxes, candidates.boxes.detach()).nan_to_num()
    nearest = overlaps.topk(min(considered, overlaps.shape[1]), dim=1)
    everything = candidates.log_odds(nearest.indices.flatten()).unflatten(0, nearest.indices.shape)
    losses = []
    for position, (log_odds, overlap) in enumerate(zip(everything, nearest.values, strict=True)):
        item = plan.objects[view.objects[position]]
        log_odds = log_odds - _POOR_FIT_COST * (_GOOD_FIT - overlap[:, None]).relu()
        loss = log_odds.new_zeros(())
        if item.label is not None:
            column = classes.position(item.label)
            leading = log_odds[:, column].topk(min(raised, len(log_odds))).values
            loss = softplus(_HIGH - leading).mean()
            log_odds = log_odds.index_fill(1, sent([column], boxes.device, torch.long), -1e4)
        if plan.request.untargeted:  # any other label is welcome
            log_odds = log_odds[:, classes.position(str(item.was))]
        loss = loss + softplus(log_odds.flatten().logsumexp(0) - _LOW) / 2
        if item.role == "victim" and item.changes and item.was in classes:
            (there,) = stand_for(boxes[position, None], candidates.boxes.detach(), overlaps.amax(0))
            there &= overlaps[position] < _GOOD_FIT  # the others are lowered already
            loss = loss + _former_label(candidates, there, classes.position(str(item.was)))
        losses.append(importance(item) * loss)
    return torch.stack(losses).sum()


def parts_loss(candidates: Candidates, view: Mosaic, plan: Plan, classes: Labels) -> Tensor:
    """Every candidate on an object that changes, large or small, should prefer the new label to the
    old. Only a few fit the whole object, and a victim may know it by any part.
    """
    signs = np.zeros((len(view.objects), len(classes)))
    for row, item in zip(signs, (plan.objects[at] for at in view.objects), strict=True):
        for label, sign in ((item.was, 1), (item.label, -1)):
            if item.changes and label in classes:
                row[classes.position(str(label))] = sign * importance(item)
    found = candidates.boxes.detach().nan_to_num()
    wholes, middles = sent(view.boxes, found.device)[:, None], (found[:, :2] + found[:, 2:]) / 2
    are_inside = ((middles > wholes[..., :2]) & (middles < wholes[..., 2:])).all(-1)
    weights = are_inside * (found[:, 2:] - found[:, :2]).clamp(1, max(view.canvas.shape)).prod(1)
    rows = weights.amax(0).topk(min(_MOST_PARTS, len(found))).indices
    shares = functional.normalize(weights[:, rows], 1)
    return (shares @ candidates.log_odds(rows) * sent(signs, found.device)).sum()


def _former_label(candidates: Candidates, there: Tensor, column: int) -> Tensor:
    """A part of the object, or a box around it, can give its old label away too."""
    scores = candidates.best_scores().masked_fill(~there, -1)
    rows = scores.topk(min(_MOST_FORMER, len(scores))).indices
    return softplus(candidates.log_odds(rows)[:, column].masked_fill(~there[rows], -1e4).max()) / 2
