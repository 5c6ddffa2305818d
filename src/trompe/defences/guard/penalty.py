"""What an attacker who knows the guard minimises: everything that the guard measures."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trompe.defences.defence import Defence
from trompe.defences.guard.cleanings import CLEANINGS, Cleaning, flattened
from trompe.defences.guard.mottling import MEASURED_AT, mottling
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_image, as_tensor, resized_tensor
from trompe.perturbers.loss import Goal, plan_distance
from trompe.values.plan import Plan

_MOTTLING_WEIGHT = 10.0


def penalty(image: Tensor, plan: Plan, guard: Defence) -> Tensor:
    """The plan must hold in every cleaned view and for the second detector, and not mottle."""
    assert guard.detector is not None and guard.calibration is not None
    surrogate = Surrogate.of(guard.detector)
    losses = [_distance(surrogate, *_cleaned(cleaning, image, plan)) for cleaning in CLEANINGS]
    if guard.second is not None:
        losses.append(_distance(Surrogate.of(guard.second), image, plan))
    clean = guard.calibration.values[:, guard.calibration.signals.index("mottling")]
    excess = _excess_mottling(image, plan, float(np.quantile(clean, 0.85)))
    return torch.stack(losses).sum() + _MOTTLING_WEIGHT * excess


def _excess_mottling(image: Tensor, plan: Plan, allowed: float) -> Tensor:
    scale = min(MEASURED_AT / max(image.shape[1:]), 1)
    small = resized_tensor(image, (round(plan.height * scale), round(plan.width * scale)))
    exact = small.cpu().permute(1, 2, 0).double()  # not every device has float64
    found = mottling(exact, plan.boxes * scale, _spread_quantile)
    excess = sum(((value - allowed).relu().float() for value in found.values()), torch.zeros(()))
    return excess.to(image.device)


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
    sizes = (plan.width, plan.height), (width, height)
    moved = plan.moved(lambda boxes: cleaning.moved(boxes, *sizes))
    return smooth + (exact - smooth).detach(), replace(moved, width=width, height=height)


def _spread_quantile(values: Tensor, share: float) -> Tensor:
    """A quantile, with the gradient of the values around it: its own would reach only one."""
    nearby = values.sort().values[: int(2 * share * len(values)) + 1].mean()
    return nearby + (values.quantile(share) - nearby).detach()
