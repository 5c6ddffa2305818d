"""For a victim that is also a surrogate: follow the plan, and stop as soon as it is reported."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from trompe.detectors.surrogate import Surrogate
from trompe.images import Image
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.ball import Ball
from trompe.perturbers.gradients import ExtraLoss, gradients
from trompe.perturbers.loss import VICTIM_WEIGHT, Goal, K, plan_distance
from trompe.plan import Plan

_MOMENTUM = K("MO", 0.6)


def whitebox(
    images: Sequence[Image],
    plans: Sequence[Plan],
    surrogates: Sequence[Surrogate],
    eps: int,
    rngs: Sequence[Generator],
    extra_loss: ExtraLoss | None = None,
    on_step: OnStep | None = None,
    *,
    steps: Annotated[int, Field(ge=0)] = 200,
) -> list[Perturbed]:
    """At most `steps` steps. If the plan is never reached, the image that came nearest."""
    searches = [_Search(*case, surrogates, eps) for case in zip(images, plans, rngs, strict=True)]
    active = searches
    for step in range(steps + 1):
        for search in active:
            search.begin_step(step)
        for position, surrogate in enumerate(surrogates):
            found = surrogate.candidates([search.pixels for search in active])
            weight = VICTIM_WEIGHT * (1 + K("VG", 2) * step / max(steps, 1))
            distances = [
                plan_distance(candidates, search.goals[position], weight)
                for search, candidates in zip(active, found, strict=True)
            ]
            for search, distance in zip(active, distances, strict=True):
                search.note(distance.faults, distance.loss)
            if position == len(surrogates) - 1:
                for search in active:
                    search.end_look(may_stop=extra_loss is None)
                if step == steps or all(search.done for search in active):
                    break
            losses = [distance.loss for distance in distances]
            pixels = [search.pixels for search in active]
            for search, gradient in zip(
                active, gradients(losses, pixels, surrogate.detector.name), strict=True
            ):
                search.add(gradient, search.losses[position])
        active = [search for search in active if not search.done]
        if not active or step == steps:
            break
        for search in active:
            if extra_loss:
                penalty = extra_loss(search.pixels, search.plan, search.rng)
                search.add(
                    gradients([penalty], [search.pixels], "the extra loss")[0], sum(search.losses)
                )
            search.move(eps * _step_share(step, steps, eps))
        if on_step:
            on_step(step + 1, steps)
    return [Perturbed(search.best, search.steps) for search in searches]


def _step_share(step: int, steps: int, eps) -> float:
    """Of ε: long steps while the plan is far, then shorter ones to settle on it."""
    return (
        K("LR", 0.7)
        * eps ** -K("EP", 0.6)
        / (1 + step / K("DK", 10)) ** K("PW", 0.5)
        * (1 + math.cos(math.pi * step / steps))
        / 2
    )


class _Search:
    """One image's descent."""

    pixels: Tensor

    def __init__(
        self, image: Image, plan: Plan, rng: Generator, surrogates: Sequence[Surrogate], eps: int
    ) -> None:
        self.plan, self.rng, self.surrogates = plan, rng, surrogates
        self.goals = [Goal.of(plan, surrogate) for surrogate in surrogates]
        self.ball = Ball(image, eps, surrogates[0].device)
        self.velocity = torch.zeros_like(self.ball.position)
        self.best, self.best_rank = image, (math.inf, 0.0, 0.0, 0.0)
        self.steps, self.done = 0, False

    def begin_step(self, step: int) -> None:
        self.steps = step
        self.pixels = self.ball.rounded()
        self.faults, self.losses = [0, 0, 0], list[float]()
        self.velocity *= _MOMENTUM

    def note(self, faults: tuple[int, int, int], loss: Tensor) -> None:
        self.faults = [before + more for before, more in zip(self.faults, faults, strict=True)]
        self.losses.append(float(loss.detach()))

    def end_look(self, may_stop: bool) -> None:
        """Keep this image if it is the best so far, and stop if inference agrees that it is right."""
        rank = (
            self.faults[0],
            self.faults[1],
            self.faults[2],
            sum(self.losses) if may_stop else -self.steps,
        )
        if rank < self.best_rank:
            self.best, self.best_rank = self.ball.image(), rank
        if may_stop and not any(self.faults):
            image = self.ball.image()
            scenes = (surrogate.detect(image) for surrogate in self.surrogates)
            if all(self.plan.carried_out(s).all() and not self.plan.strays(s) for s in scenes):
                self.best, self.done = image, True

    def add(self, gradient: Tensor, loss: float) -> None:
        # Networks' gradients differ in size by orders, so each counts by how far it has to go.
        share = loss / (sum(self.losses) + 1e-9) if len(self.surrogates) == 1 else math.sqrt(loss)
        self.velocity.add_(gradient, alpha=share / (float(gradient.abs().mean()) + 1e-30))

    def move(self, length: float) -> None:
        v = self.velocity
        c = K("CL", 1.0)
        self.ball.move((v / (c * v.abs().mean() + 1e-30)).clamp_(-K("CM", 1), K("CM", 1)), -length)
