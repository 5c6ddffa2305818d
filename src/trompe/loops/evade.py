"""The attacker who knows the defence, and optimises against everything that it measures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trompe.attacker import Attacker
from trompe.defences.defence import Defence
from trompe.defences.guard.cleanings import CLEANINGS, Cleaning, flattened
from trompe.defences.guard.mottling import MEASURED_AT, mottling
from trompe.detectors.surrogate import Surrogate, as_image, as_tensor, resized_tensor
from trompe.errors import TrompeError
from trompe.perturbers.descent import ExtraLoss
from trompe.perturbers.loss import Goal, plan_distance
from trompe.values.plan import Plan
from trompe.verdict import meets

T = TypeVar("T")
_MOTTLING_WEIGHT = 10.0


def evading(attacker: Attacker, defence: Defence) -> Attacker:
    """The same attacker, with the defence's penalty as an extra loss."""
    if not attacker.perturber.accepts("extra_loss"):
        raise TrompeError(
            f"the perturber {attacker.perturber.name} takes no extra loss, so it cannot evade"
        )
    own = getattr(defence.function.function, "penalty", None)
    if own is None and defence.name != "guard":
        raise TrompeError(
            f"{defence.name} has no differentiable `penalty` to evade; see docs/guard.md"
        )
    penalty = (
        _GuardPenalty(defence) if own is None else lambda image, plan, _: own(image / 255, plan)
    )
    return replace(attacker, extra_loss=_until_unnoticed(penalty, defence))


def _until_unnoticed(penalty: ExtraLoss, defence: Defence) -> ExtraLoss:
    """Zero once the real defence passes an image that meets the request, so a search can stop."""

    def loss(image: Tensor, plan: Plan, rng: Generator) -> Tensor:
        assert defence.detector is not None
        pixels = as_image(image)
        scene = defence.detector.detect(pixels)
        if meets(plan, scene) and not defence(scene, pixels).flagged:
            return image.new_zeros(())
        return penalty(image, plan, rng)

    return loss


@dataclass(frozen=True)
class _GuardPenalty:
    """The plan must hold in every cleaned view and for the second detector, and not mottle."""

    guard: Defence

    def __call__(self, image: Tensor, plan: Plan, rng: Generator) -> Tensor:
        assert self.guard.detector is not None
        surrogate = Surrogate.of(self.guard.detector)
        losses = [_distance(surrogate, *_cleaned(cleaning, image, plan)) for cleaning in CLEANINGS]
        if self.guard.second is not None:
            losses.append(_distance(Surrogate.of(self.guard.second), image, plan))
        return torch.stack(losses).sum() + _MOTTLING_WEIGHT * self._excess_mottling(image, plan)

    def _excess_mottling(self, image: Tensor, plan: Plan) -> Tensor:
        calibration = self.guard.calibration
        assert calibration is not None
        clean = calibration.values[:, calibration.signals.index("mottling")]
        allowed = float(np.quantile(clean, 0.85))
        scale = min(MEASURED_AT / max(image.shape[1:]), 1)
        small = resized_tensor(image, (round(plan.height * scale), round(plan.width * scale)))
        found = mottling(small.permute(1, 2, 0).double(), plan.boxes * scale, _spread_quantile)
        excesses = ((value - allowed).relu().float() for value in found.values())
        return sum(excesses, image.new_zeros(()))


def _distance(surrogate: Surrogate, image: Tensor, plan: Plan) -> Tensor:
    (candidates,) = surrogate.candidates([image])
    return plan_distance(candidates, Goal.of(plan, surrogate)).loss.to(image.device)


def _cleaned(cleaning: Cleaning, image: Tensor, plan: Plan) -> tuple[Tensor, Plan]:
    """The true cleaned image, with the gradient of all of the cleaning but JPEG."""
    exact = as_tensor(cleaning(as_image(image)), image.device)
    height, width = exact.shape[1:]
    smooth = resized_tensor(image.flip(2) if cleaning.mirror else image, (height, width))
    if cleaning.flatten:
        smooth = flattened(smooth.contiguous())
    boxes = cleaning.moved(plan.boxes, (plan.width, plan.height), (width, height))
    return smooth + (exact - smooth).detach(), replace(
        plan.with_boxes(boxes), width=width, height=height
    )


def _spread_quantile(values: Tensor, share: float) -> Tensor:
    """A quantile, with the gradient of the values around it: its own would reach only one."""
    nearby = values.sort().values[: int(2 * share * len(values)) + 1].mean()
    return nearby + (values.quantile(share) - nearby).detach()


def first_unnoticed(eps: int, attempt: Callable[[int], T], rank: Callable[[T], int]) -> T:
    """Faint perturbations are harder to notice, so a third of ε is tried first.

    `rank` is 2 for an attempt that fools the victim unnoticed, 1 if noticed, and 0 otherwise.
    """
    faint = attempt(-(-eps // 3))
    merit = rank(faint)
    if merit == 2:
        return faint
    full = attempt(eps)
    return full if rank(full) >= merit else faint
