"""For a victim that gives no gradient: make the object look like its label, in any view."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Annotated, Any, cast

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from trompe.detectors.backbone import Backbone, Features
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_image, as_tensor, resized_tensor, sent
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.descent import Ball, ExtraLoss, extra_gradient, gradients
from trompe.perturbers.softening import softened
from trompe.perturbers.views import (
    Mosaic,
    close_views,
    importance,
    mosaic,
    parts_loss,
    plain_views,
    view_loss,
)
from trompe.plugins.traits import declares
from trompe.values.boxes import Floats
from trompe.values.images import Image, shrunk
from trompe.values.plan import Plan
from trompe.values.request import ALL, Request

STEPS_PER_EFFORT, _STIRRING_STEPS = 120, 40  # and with backbones alone
_WORKING_SIZE = 1024
_FREE_CANVAS = (320, 320)  # for networks that take any size
_SURROUND = 0.25  # of an object's size: how far around it pixels may change
_CLEAN_MULTIPLE = 3
_OLD_LABEL, _FINER = 0.3, 3  # for prototypes: its weight, and how much sharper the slopes are
_FIRST_STEP = 0.6  # of ε
_FURTHER_STEPS = 1 / 3
_CALMER_HIDING = 2.5  # as no label has to be painted
_BLURRED_SIZE = 48  # the longer side at which nothing of an object's texture is left


@dataclass(frozen=True)
class Recipe:
    """The ingredients, named so that each can be left out and measured."""

    views: Callable[..., Mosaic] = mosaic
    sharpness: float | None = 1.3  # of the activations' slopes
    parts: float = 1.0  # the weight of the loss on all of an object's parts
    calming: float = 0.1  # the pull against texture, as a share of the gradient's own size


def following(recipe: Recipe) -> Callable[..., list[Perturbed]]:
    @declares(revision=4)
    def perturb(
        images: Sequence[Image],
        plans: Sequence[Plan],
        surrogates: Sequence[Surrogate],
        eps: int,
        rngs: Sequence[Generator],
        extra_loss: ExtraLoss | None = None,
        on_step: OnStep | None = None,
        reached: Image | None = None,
        *,
        effort: Annotated[float, Field(gt=0, le=1000)] = 1.0,
        steps: Annotated[int, Field(ge=0)] | None = None,
    ) -> list[Perturbed]:
        """The surrogates take a step each in turn. `effort` scales the number of steps: nothing
        tells it when to stop, so it takes them all. It takes fewer to go on from what an earlier
        attack on a single image has `reached`.
        """
        kinds = {(bool(p.request.target), *(_serves(s, p) for s in surrogates)) for p in plans}
        if len(kinds) > 1:  # they cannot share the surrogates' turns
            alone = partial(perturb, effort=effort, steps=steps)
            return [
                alone([image], [plan], surrogates, eps, [rng], extra_loss, on_step, reached)[0]
                for image, plan, rng in zip(images, plans, rngs, strict=True)
            ]
        aims, *serving = kinds.pop()
        surrogates = list(compress(surrogates, serving))
        stirring = [not aims and isinstance(one.network, Features) for one in surrogates]
        if steps is None:
            steps = math.ceil(effort * (_STIRRING_STEPS if all(stirring) else STEPS_PER_EFFORT))
        steps = steps if reached is None else math.ceil(steps * _FURTHER_STEPS)
        if not steps:
            return [Perturbed(image, 0) for image in images]
        # Calming would take away the texture that stirs a backbone's features.
        fitted = replace(recipe, calming=0) if any(stirring) else recipe
        searches = [
            _Search(*case, eps, fitted, surrogates[0].device, reached)
            for case in zip(images, plans, rngs, strict=True)
        ]
        for step in range(steps):
            surrogate = surrogates[step % len(surrogates)]
            pixels = [search.ball.position.detach().requires_grad_() for search in searches]
            losses = _losses(surrogate, recipe, searches, pixels)
            slopes = gradients(losses, pixels, surrogate.detector.name)
            for search, image, slope in zip(searches, pixels, slopes, strict=True):
                slope = _unit(slope)
                if extra_loss:
                    penalty = extra_loss(search.enlarged(image), search.plan, search.rng)
                    slope += _unit(extra_gradient(penalty, image))
                search.move(slope, step, eps * _FIRST_STEP * (1.05 - step / steps))
            if on_step:
                on_step(step + 1, steps)
        return [Perturbed(search.result(), steps) for search in searches]

    return perturb


transfer = following(Recipe())


def _serves(surrogate: Surrogate, plan: Plan) -> bool:
    detector = surrogate.detector
    if plan.request.target and isinstance(detector, Backbone):
        return any(detector.knows(plan.objects[at].label) for at in plan.victims)
    return bool(plan.request.target) or not detector.only_aims


def _unit(gradient: Tensor) -> Tensor:
    """Every network and view gets the same say, however steep its loss."""
    return gradient / (gradient.norm() + 1e-30)


def _losses(
    surrogate: Surrogate, recipe: Recipe, searches: Sequence["_Search"], pixels: Sequence[Tensor]
) -> list[Tensor]:
    network = surrogate.network
    canvas = _FREE_CANVAS if network.takes_any_size else network.frame(640, 640).canvas
    if isinstance(network, Features):
        loss = _prototype_loss if searches[0].plan.request.target else _feature_loss
        return [loss(surrogate, network, *pair) for pair in zip(searches, pixels, strict=True)]
    views = [
        search.view(image.to(surrogate.device), canvas)
        for image, search in zip(pixels, searches, strict=True)
    ]
    canvases = torch.cat([view.canvas for view in views])
    with softened(surrogate, recipe.sharpness):
        found = network(canvases.contiguous(memory_format=torch.channels_last))
    return [
        view_loss(*given, surrogate.classes) + recipe.parts * parts_loss(*given, surrogate.classes)
        for given in zip(found, views, (search.plan for search in searches), strict=True)
    ]


def _feature_loss(
    surrogate: Surrogate, network: Features, search: "_Search", pixels: Tensor
) -> Tensor:
    """Away from a multiple of the clean features, in one view of both images (after OSFD, Ding et
    al., 2024): what marked an object is quenched, and the rest is stirred up.
    """
    original = as_tensor(search.small, surrogate.device).float()
    views = plain_views([original, pixels.to(surrogate.device)], search.focus(), search.rng)
    with torch.no_grad():
        clean = network.features(views[0])
    with softened(surrogate, search.recipe.sharpness):
        found = network.features(views[1])
    return -(found - _CLEAN_MULTIPLE * clean).square().mean()


def _prototype_loss(
    surrogate: Surrogate, network: Features, search: "_Search", pixels: Tensor
) -> Tensor:
    """All over one object, towards the features of its new label and away from the old one's."""
    at = search.rng.choice(len(search.boxes), p=search.attention)
    item, prototypes = search.plan.objects[at], cast(Any, surrogate.detector).prototypes
    way = prototypes.direction(item.label) - _OLD_LABEL * prototypes.direction(item.was)
    views = close_views(pixels.to(surrogate.device), search.boxes[at], search.rng)
    # A label's direction is a fine thing, which a wide bend would blur.
    with softened(surrogate, search.recipe.sharpness and _FINER * search.recipe.sharpness):
        found = network.features(views)
    return -found.mean((0, 2, 3)) @ sent(way, found.device)


class _Search:
    """One image's descent. A large photograph is perturbed at a lower resolution."""

    def __init__(
        self,
        image: Image,
        plan: Plan,
        rng: Generator,
        eps: int,
        recipe: Recipe,
        device: torch.device,
        reached: Image | None,
    ) -> None:
        self.clean, self.plan, self.rng, self.recipe = image, plan, rng, recipe
        self.small = shrunk(image, _WORKING_SIZE)
        self.ball = Ball(self.small, eps, device, channels_last=False)
        self.boxes = plan.boxes * self.small.shape[1] / image.shape[1]
        weights = [importance(o) * (o.changes or o.role == "victim") for o in plan.objects]
        self.attention = np.array(weights) / sum(weights)
        start = self.ball.position
        self.on_everything = plan.request.untargeted or plan.request == Request(hide=ALL)
        self.region = torch.full_like(start[:1], self.on_everything)
        for box in self.boxes[self.attention > 0]:
            left, top, right, bottom = _surround(box).clip(0).astype(int)
            self.region[:, top:bottom, left:right] = 1
        self.calming = recipe.calming * (1 if plan.request.target else _CALMER_HIDING)
        self.velocity, self.energy = torch.zeros_like(start), torch.zeros_like(start)
        if reached is not None:
            self.ball.move(as_tensor(shrunk(reached, _WORKING_SIZE), device) - start, 1)
        elif recipe.calming:
            tiny = as_tensor(shrunk(self.small, _BLURRED_SIZE), device).float()
            self.ball.move((resized_tensor(tiny, start.shape[1:]) - start) * self.region, 1)

    def view(self, pixels: Tensor, canvas: tuple[int, int]) -> Mosaic:
        return self.recipe.views(pixels, self.boxes, self.attention, canvas, self.rng)

    def focus(self) -> Floats:
        """An object and its surround, or the whole image, as objects may have been missed."""
        if self.on_everything:
            return np.array([0.0, 0, *self.small.shape[1::-1]])
        return _surround(self.boxes[self.rng.choice(len(self.boxes), p=self.attention)])

    def move(self, gradient: Tensor, step: int, length: float) -> None:
        """Adam, around the objects that change, so that the others stay as any victim sees them."""
        gradient.addcmul_(
            _texture_slope(self.ball.position), self.energy.sqrt(), value=self.calming
        )
        gradient *= self.region
        self.velocity.lerp_(gradient, max(0.2, 1 / (step + 1)))
        self.energy.lerp_(gradient.mul_(gradient), max(0.02, 1 / (step + 1)))
        self.ball.move((self.energy + 1e-30).rsqrt_().mul_(self.velocity), -length)

    def enlarged(self, pixels: Tensor) -> Tensor:
        """The clean image at its own size, with the change that `pixels` has."""
        if self.small is self.clean:
            return pixels
        change = pixels - as_tensor(self.small, pixels.device)
        change = resized_tensor(change, self.clean.shape[:2], antialias=False)
        return (change + as_tensor(self.clean, pixels.device)).clamp(0, 255)

    def result(self) -> Image:
        return as_image(self.enlarged(self.ball.position))


def _surround(box: Floats) -> Floats:
    reach = (box[2:] - box[:2]) * _SURROUND + 8
    return np.r_[box[:2] - reach, box[2:] + reach]


def _texture_slope(pixels: Tensor) -> Tensor:
    """The gradient of the total variation. A victim may see texture that no surrogate does, and
    know the object by it.
    """
    slope = torch.zeros_like(pixels)
    for axis in (1, 2):
        edges = pixels.diff(dim=axis).div_(5).clamp_(-1, 1)
        slope.narrow(axis, 0, edges.shape[axis]).sub_(edges)
        slope.narrow(axis, 1, edges.shape[axis]).add_(edges)
    return slope
