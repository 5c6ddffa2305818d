"""For a victim that gives no gradient: a perturbation that holds under many views of an object."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from trompe.detectors.candidates import Candidates
from trompe.detectors.surrogate import Surrogate, as_image, as_tensor
from trompe.images import Image, shrunk
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.ball import Ball
from trompe.perturbers.gradients import ExtraLoss, gradients
from trompe.perturbers.views import Mosaic, mosaic
from trompe.plan import Plan, PlannedObject

STEPS_PER_EFFORT = 200
_WORKING_SIZE = 1024
_FREE_CANVAS = (320, 320)  # for networks that take any size
_SURROUND = 0.25  # of an object's size: how far around it pixels may change
_FIRST_STEP = 0.6  # of ε
_HIGH, _LOW = 4.0, -2.0  # log-odds to aim for, well clear of any victim's threshold


def transfer(
    images: Sequence[Image],
    plans: Sequence[Plan],
    surrogates: Sequence[Surrogate],
    eps: int,
    rngs: Sequence[Generator],
    extra_loss: ExtraLoss | None = None,
    on_step: OnStep | None = None,
    *,
    effort: Annotated[float, Field(gt=0, le=1000)] = 1.0,
    steps: Annotated[int, Field(ge=0)] | None = None,
) -> list[Perturbed]:
    """`effort` scales the time spent. Nothing tells it when to stop, so it takes every step."""
    steps = math.ceil(effort * STEPS_PER_EFFORT) if steps is None else steps
    searches = [
        _Search(*case, eps, surrogates[0].device) for case in zip(images, plans, rngs, strict=True)
    ]
    for step in range(steps):
        pixels = [search.ball.position.detach().requires_grad_() for search in searches]
        totals = [torch.zeros_like(image) for image in pixels]
        for surrogate in surrogates:
            losses = _losses(surrogate, searches, pixels)
            for total, slope in zip(
                totals, gradients(losses, pixels, surrogate.detector.name), strict=True
            ):
                _add_normalised(total, slope)
        for search, image, total in zip(searches, pixels, totals, strict=True):
            if (
                extra_loss
                and (penalty := extra_loss(search.enlarged(image), search.plan, search.rng)) != 0
            ):
                _add_normalised(total, gradients([penalty], [image], "the extra loss")[0])
            search.move(total, step, eps * _FIRST_STEP * (1.05 - step / steps))
        if on_step:
            on_step(step + 1, steps)
    return [Perturbed(search.result(), steps) for search in searches]


def _add_normalised(total: Tensor, gradient: Tensor) -> None:
    """Every network and view gets the same say, however steep its loss."""
    total.add_(gradient, alpha=1 / (float(gradient.norm()) + 1e-30))


def _weight(item: PlannedObject) -> float:
    return 4.0 if item.role == "victim" else 1.0 if item.changes else 0.25


class _Search:
    """One image's descent. A large photograph is perturbed at a lower resolution."""

    def __init__(
        self, image: Image, plan: Plan, rng: Generator, eps: int, device: torch.device
    ) -> None:
        self.clean, self.plan, self.rng, self.eps = image, plan, rng, eps
        self.small = shrunk(image, _WORKING_SIZE)
        self.ball = Ball(self.small, eps, device, channels_last=False)
        self.boxes = plan.boxes * self.small.shape[1] / image.shape[1]
        attention = np.array([_weight(o) * (o.changes or o.role == "victim") for o in plan.objects])
        self.attention = attention / attention.sum()
        self.region = torch.zeros_like(self.ball.position[:1])
        for box in self.boxes[attention > 0]:
            reach = (box[2:] - box[:2]) * _SURROUND + 8
            left, top, right, bottom = np.r_[box[:2] - reach, box[2:] + reach].clip(0).astype(int)
            self.region[:, top:bottom, left:right] = 1
        self.velocity, self.energy = (torch.zeros_like(self.ball.position) for _ in range(2))

    def move(self, gradient: Tensor, step: int, length: float) -> None:
        """Adam, around the objects that change, so that the others stay as any victim sees them."""
        gradient *= self.region
        self.velocity.lerp_(gradient, max(0.2, 1 / (step + 1)))
        self.energy.lerp_(gradient.mul_(gradient), max(0.02, 1 / (step + 1)))
        self.ball.move((self.energy + 1e-30).rsqrt_().mul_(self.velocity), -length)

    def enlarged(self, pixels: Tensor) -> Tensor:
        """The clean image at its own size, with the change that `pixels` has."""
        if self.small is self.clean:
            return pixels
        change = pixels - as_tensor(self.small, pixels.device)
        change = functional.interpolate(change[None], self.clean.shape[:2], mode="bilinear")[0]
        return (change + as_tensor(self.clean, pixels.device)).clamp(0, 255)

    def result(self) -> Image:
        return as_image(self.enlarged(self.ball.position))


def _losses(
    surrogate: Surrogate, searches: Sequence[_Search], pixels: Sequence[Tensor]
) -> list[Tensor]:
    network = surrogate.network
    canvas = _FREE_CANVAS if network.takes_any_size else network.frame(640, 640).canvas
    views = [
        mosaic(image.to(surrogate.device), search.boxes, search.attention, canvas, search.rng)
        for image, search in zip(pixels, searches, strict=True)
    ]
    canvases = torch.cat([view.canvas for view in views]).contiguous(
        memory_format=torch.channels_last
    )
    return [
        _view_loss(candidates, view, search.plan, surrogate)
        for candidates, view, search in zip(network(canvases), views, searches, strict=True)
    ]


def _view_loss(candidates: Candidates, view: Mosaic, plan: Plan, surrogate: Surrogate) -> Tensor:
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
            column = surrogate.classes.position(item.label)
            leading = log_odds[:, column].topk(min(raised, len(log_odds))).values
            loss = functional.softplus(_HIGH - leading).mean()
            log_odds = log_odds.index_fill(1, torch.tensor(column, device=log_odds.device), -1e4)
        loss = loss + functional.softplus(log_odds.flatten().logsumexp(0) - _LOW) / 2
        losses.append(_weight(item) * loss)
    return torch.stack(losses).sum()
