"""For a victim that gives no gradient: a perturbation that holds under many views of each object."""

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
from trompe.detectors.surrogate import Surrogate
from trompe.images import Image, shrunk
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.ball import Ball
from trompe.perturbers.gradients import ExtraLoss, gradients
from trompe.perturbers.loss import K
from trompe.perturbers.views import Mosaic, mosaic
from trompe.plan import Plan

STEPS_PER_EFFORT = 400
_WORKING_SIZE = 1024
_FREE_CANVAS = (320, 320)  # for networks that take any size
_VICTIM_ATTENTION = 4.0


def transfer(
    images: Sequence[Image],
    plans: Sequence[Plan],
    surrogates: Sequence[Surrogate],
    eps: int,
    rngs: Sequence[Generator],
    extra_loss: ExtraLoss | None = None,
    on_step: OnStep | None = None,
    *,
    effort: Annotated[float, Field(gt=0)] = 1.0,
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
            network = surrogate.network
            canvas = _FREE_CANVAS if network.takes_any_size else network.frame(640, 640).canvas
            views = [
                mosaic(
                    image.to(surrogate.device), search.boxes, search.attention, canvas, search.rng
                )
                for image, search in zip(pixels, searches, strict=True)
            ]
            found = network(torch.cat([view.canvas for view in views]))
            losses = [
                _view_loss(candidates, view, search.plan, surrogate)
                for candidates, view, search in zip(found, views, searches, strict=True)
            ]
            for total, gradient in zip(
                totals, gradients(losses, pixels, surrogate.detector.name), strict=True
            ):
                total += _normalised(gradient)
        for search, image, total in zip(searches, pixels, totals, strict=True):
            if extra_loss:
                penalty = extra_loss(image, search.plan, search.rng)
                total += _normalised(gradients([penalty], [image], "the extra loss")[0]) * len(
                    surrogates
                )
            search.move(total, step, steps)
        if on_step:
            on_step(step + 1, steps)
    return [Perturbed(search.result(), steps) for search in searches]


def _normalised(gradient: Tensor) -> Tensor:
    """Every network and view gets the same say, however steep its loss."""
    return gradient / (gradient.square().mean().sqrt() + 1e-30)


class _Search:
    """One image's descent. A large photograph is perturbed at a lower resolution."""

    def __init__(
        self, image: Image, plan: Plan, rng: Generator, eps: int, device: torch.device
    ) -> None:
        self.clean, self.plan, self.rng, self.eps = image, plan, rng, eps
        self.small = shrunk(image, _WORKING_SIZE)
        self.ball = Ball(self.small, eps, device)
        self.boxes = plan.boxes * self.small.shape[1] / image.shape[1]
        attention = [
            _VICTIM_ATTENTION if o.role == "victim" else float(o.changes) for o in plan.objects
        ]
        self.attention = np.array(attention) / sum(attention)
        self.region = torch.zeros_like(self.ball.position[:1])
        for box in self.boxes[self.attention > 0]:
            reach = (box[2:] - box[:2]) * K("RE", 0.25) + 8
            left, top, right, bottom = np.r_[box[:2] - reach, box[2:] + reach].clip(0).astype(int)
            self.region[:, top:bottom, left:right] = 1
        self.velocity, self.energy = (torch.zeros_like(self.ball.position) for _ in range(2))

    def move(self, gradient: Tensor, step: int, steps: int) -> None:
        """Adam, on a gradient that favours coarse shapes, which other networks see too."""
        gradient = _coarsened(gradient) * self.region
        self.velocity.lerp_(gradient, max(1 - K("B1", 0.8), 1 / (step + 1)))
        self.energy.lerp_(gradient.square(), max(0.02, 1 / (step + 1)))
        length = self.eps * K("TL", 0.6) * (1.05 - step / steps)
        self.ball.move(self.velocity / (self.energy.sqrt() + 1e-12), -length)

    def result(self) -> Image:
        if self.small is self.clean:
            return self.ball.image()
        change = self.ball.position - Ball(self.small, 0, self.ball.position.device).position
        whole = Ball(self.clean, self.eps, change.device)
        whole.move(
            functional.interpolate(change[None], self.clean.shape[:2], mode="bilinear")[0], 1
        )
        return whole.image()


def _coarsened(gradient: Tensor) -> Tensor:
    levels = [gradient[None]]
    while len(levels) < K("LV", 4) and min(levels[-1].shape[2:]) > 4:
        levels.append(functional.avg_pool2d(levels[-1], 2, ceil_mode=True) * K("LG", 1.6))
    total = levels.pop()
    for level in reversed(levels):
        total = level + functional.interpolate(total, level.shape[2:], mode="bilinear")
    return total[0]


def _view_loss(candidates: Candidates, view: Mosaic, plan: Plan, surrogate: Surrogate) -> Tensor:
    """Raise each object's planned label far past any threshold, and lower all others there."""
    overlaps = box_iou(
        candidates.boxes.new_tensor(view.boxes), candidates.boxes.detach()
    ).nan_to_num()
    nearest = overlaps.topk(
        min(5 if candidates.one_to_one else int(K("NR", 40)), overlaps.shape[1]), dim=1
    )
    all_log_odds = candidates.log_odds(nearest.indices.flatten()).unflatten(
        0, nearest.indices.shape
    )
    planned = surrogate.classes.positions(plan.labels)
    losses = []
    for index, log_odds, overlap in zip(view.objects, all_log_odds, nearest.values, strict=True):
        item = plan.objects[index]
        weight = _VICTIM_ATTENTION if item.role == "victim" else 1.0 if item.changes else 0.25
        lag = K("LA", 20) * (0.45 - overlap).relu()
        rivals = log_odds
        loss = 0
        if item.label is not None:
            column = surrogate.classes.position(item.label)
            leading = (log_odds[:, column] - lag).topk(
                min(1 if candidates.one_to_one else int(K("TK", 8)), len(lag))
            )
            loss = functional.softplus(K("HI", 4) - leading.values).mean()
            rivals = log_odds.index_fill(1, torch.tensor(column, device=log_odds.device), -1e4)
        loss = loss + K("RV", 0.5) * functional.softplus(
            (rivals - lag[:, None]).flatten().logsumexp(0) + K("LO", 2)
        )
        losses.append(weight * loss)
    return torch.stack(losses).sum()
