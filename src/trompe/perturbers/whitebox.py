"""For a victim that is also a surrogate: follow the plan, and stop as soon as it is reported."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from trompe.detectors.network import Candidates
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_image, in_8_bits
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.descent import Ball, ExtraLoss, extra_gradient, gradients
from trompe.perturbers.loss import VICTIM_WEIGHT, Distance, Goal, plan_distance
from trompe.perturbers.softening import softened
from trompe.plugins.traits import declares
from trompe.values.images import Image
from trompe.values.plan import Plan

_CAVEAT = (
    "The whitebox perturber stops as soon as the surrogates give way, so its results tell "
    "nothing of other detectors."
)
_MOMENTUM = 0.65
_LARGE = 16_000_000  # pixels: past this, memory is saved by not rounding until the end
_PATIENCE = 60  # steps without one more helper, once nothing else is amiss


@declares(revision=3, usual_steps=30, caveat=_CAVEAT)
def whitebox(
    images: Sequence[Image],
    plans: Sequence[Plan],
    surrogates: Sequence[Surrogate],
    eps: int,
    rngs: Sequence[Generator],
    extra_loss: ExtraLoss | None = None,
    on_step: OnStep | None = None,
    *,
    steps: Annotated[int, Field(ge=0)] = 300,
    whole: bool = True,
) -> list[Perturbed]:
    """At most `steps` steps. If the plan is never reached, the image that came nearest.

    An extra loss must also have fallen to zero for it to stop early. Without `whole`, it waits
    for no helper or shape: any part of a consistent plan passes the clique check.
    """
    cases = zip(images, plans, rngs, strict=True)
    searches = [_Search(*case, surrogates, eps, whole) for case in cases]
    active = searches
    for step in range(steps + 1):
        for search in active:
            search.begin_step(step, extra_loss)
        for position, surrogate in enumerate(surrogates):
            losses = _losses(surrogate, position, active)
            if position == len(surrogates) - 1:
                # Before the last backward pass, which the final image does not need.
                finished = [search.review() for search in active]
                if step == steps or all(finished):
                    return [Perturbed(as_image(search.best), search.steps) for search in searches]
            _add_gradients(losses, active, surrogate.detector.name)
        active = [search for search, done in zip(active, finished, strict=True) if not done]
        for search in active:
            search.move(_step_length(step, steps, eps))
        if on_step:
            on_step(step + 1, steps)
    raise AssertionError("the last step returns")


def _losses(surrogate: Surrogate, position: int, searches: Sequence["_Search"]) -> list[Tensor]:
    with softened(surrogate, None):
        found = surrogate.candidates([search.pixels for search in searches])
    return [search.measure(position, one) for search, one in zip(searches, found, strict=True)]


def _add_gradients(losses: Sequence[Tensor], searches: Sequence["_Search"], source: str) -> None:
    slopes = gradients(losses, [search.pixels for search in searches], source)
    for search, slope, loss in zip(searches, slopes, losses, strict=True):
        search.add(slope, loss)


def _step_length(step: int, steps: int, eps: int) -> float:
    """In grey levels: long while the plan is far, then shorter to settle on it."""
    first = max(0.7 * eps**0.25, eps / max(steps, 1))  # a short run takes longer steps
    return float(first / math.sqrt(1 + step / 10) * (1 + math.cos(math.pi * step / steps)) / 2)


class _Search:
    """One image's descent. The networks see it rounded, as it would be saved."""

    def __init__(
        self,
        image: Image,
        plan: Plan,
        rng: Generator,
        surrogates: Sequence[Surrogate],
        eps: int,
        whole: bool,
    ) -> None:
        self.plan, self.rng, self.surrogates, self.whole = plan, rng, surrogates, whole
        self.goals = [Goal.of(plan, surrogate) for surrogate in surrogates]
        self.ball = Ball(image, eps, surrogates[0].device)
        self.is_large = image.shape[0] * image.shape[1] > _LARGE
        self.velocity = torch.zeros_like(
            self.ball.position, dtype=torch.bfloat16 if self.is_large else None
        )
        self.best, self.best_rank = in_8_bits(self.ball.position), (math.inf, 0.0, 0.0, 0.0, 0.0)
        self.steps = self.improved_at = 0
        self.victim_weight = VICTIM_WEIGHT

    def begin_step(self, step: int, extra_loss: ExtraLoss | None) -> None:
        position = self.ball.position.detach()
        self.pixels = (position if self.is_large else position.round()).requires_grad_()
        self.steps = step
        self.distances: list[Distance] = []
        self.velocity *= _MOMENTUM
        self.penalty = 0.0
        if extra_loss:
            penalty = extra_loss(self.pixels, self.plan, self.rng)
            self.penalty = float(penalty.detach())
            self.add(extra_gradient(penalty, self.pixels), penalty)

    def measure(self, position: int, candidates: Candidates) -> Tensor:
        # Only once the request is met is there budget to spare for the boxes.
        held = self.whole and not self.best_rank[0]
        goal = self.goals[position]
        self.distances.append(plan_distance(candidates, goal, self.victim_weight, held))
        return self.distances[-1].loss

    def review(self) -> bool:
        """Keep this image if it is the best so far, and say whether to stop."""
        victims, strays, rest = map(sum, zip(*(d.faults for d in self.distances), strict=True))
        # Where the budget cannot pay for everything, the request comes before the helpers.
        self.victim_weight *= 1.03 if victims and self.victim_weight < 30 else 1
        loss = sum(float(distance.loss.detach()) for distance in self.distances)
        rank = victims, strays, self.penalty, rest * self.whole, loss / self.victim_weight
        if rank[:4] < self.best_rank[:4]:
            self.improved_at = self.steps
        if rank < self.best_rank:
            self.best, self.best_rank = in_8_bits(self.ball.position), rank
        if not any(rank[:4]) and self._is_reported(self.ball.image()):
            self.best = in_8_bits(self.ball.position)
            return True
        return not any(self.best_rank[:3]) and self.steps - self.improved_at >= _PATIENCE

    def _is_reported(self, image: Image) -> bool:
        """By ordinary inference, which has the last word."""
        for surrogate in self.surrogates:
            scene = surrogate.detect(image)
            awaited = [
                (item.label is None or item.label in surrogate.classes)
                and (self.whole or item.role == "victim")
                for item in self.plan.objects
            ]
            strays = not self.plan.request.untargeted and self.plan.strays(scene)
            if strays or not self.plan.carried_out(scene)[awaited].all():
                return False
        return True

    def add(self, gradient: Tensor, loss: Tensor) -> None:
        """Networks' gradients differ in size by orders, so each counts by how far it has to go."""
        share = loss.detach().abs().sqrt() / _mean_size(gradient)
        self.velocity.addcmul_(gradient.to(self.velocity.dtype), share)

    def move(self, length: float) -> None:
        """As a signed step, except that pixels with little say move less."""
        direction = self.velocity / _mean_size(self.velocity)
        self.ball.move(direction.clamp_(-1, 1), -length)


def _mean_size(values: Tensor) -> Tensor:
    sums = [rows.abs().sum(dtype=torch.float32) for rows in values.split(1024, 1)]
    return torch.stack(sums).sum() / values.numel() + 1e-30
