"""The papers' perturbers: ZQA's PGD, and TOG, which GLOW uses."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import resized_tensor
from trompe.errors import explained
from trompe.perturbers import OnStep, Perturbed
from trompe.perturbers.descent import Ball, ExtraLoss, extra_gradient, gradients
from trompe.perturbers.loss import Goal, plan_distance
from trompe.plugins.traits import declares
from trompe.values.images import Image
from trompe.values.plan import Plan

Loss = Literal["candidates", "native"]


def _signed_descent(random_start: bool) -> Callable[..., list[Perturbed]]:
    @declares(revision=3)
    def perturb(
        images: Sequence[Image],
        plans: Sequence[Plan],
        surrogates: Sequence[Surrogate],
        eps: int,
        rngs: Sequence[Generator],
        extra_loss: ExtraLoss | None = None,
        on_step: OnStep | None = None,
        *,
        steps: Annotated[int, Field(ge=0)] = 50,
        step_size: Annotated[float, Field(gt=0)] = 2.0,
        loss: Loss = "candidates",
        mim: bool = False,
        dim: bool = False,
    ) -> list[Perturbed]:
        """δ ← clip(δ − 2·sign ∇L). `mim` adds momentum, and `dim` resizes and pads at random."""
        balls = [Ball(image, eps, surrogates[0].device) for image in images]
        if random_start:
            for ball, rng in zip(balls, rngs, strict=True):
                # Drawn on the CPU, so that every device starts alike.
                draws = torch.Generator().manual_seed(int(rng.integers(2**63)))
                start = torch.empty_like(ball.position, device="cpu").uniform_(
                    -1, 1, generator=draws
                )
                ball.move(start.to(ball.position.device), eps)
        goals = [[Goal.of(plan, surrogate) for plan in plans] for surrogate in surrogates]
        momenta: list[Tensor] = []
        for step in range(steps):
            pixels = [ball.position.detach().requires_grad_() for ball in balls]
            total: list[Tensor] = []
            for surrogate, own_goals in zip(surrogates, goals, strict=True):
                seen, aims = list(pixels), list(plans)
                if dim:
                    for index, rng in enumerate(rngs):
                        seen[index], aims[index] = _resized_and_padded(
                            pixels[index], plans[index], rng
                        )
                if loss == "native":
                    losses = _training_losses(surrogate, seen, aims, rngs)
                else:
                    wanted = [Goal.of(aim, surrogate) for aim in aims] if dim else own_goals
                    pairs = zip(surrogate.candidates(seen), wanted, strict=True)
                    losses = [plan_distance(*pair).loss for pair in pairs]
                slopes = gradients(losses, pixels, surrogate.detector.name)
                total = list(map(torch.add, total, slopes)) if total else slopes
            if extra_loss:
                for slope, image, plan, rng in zip(total, pixels, plans, rngs, strict=True):
                    slope += extra_gradient(extra_loss(image, plan, rng), image)
            if mim:
                total = [gradient.div_(gradient.abs().mean() + 1e-30) for gradient in total]
                total = momenta = list(map(torch.add, momenta, total)) if momenta else total
            for ball, gradient in zip(balls, total, strict=True):
                ball.move(gradient.sign(), -step_size)
            if on_step:
                on_step(step + 1, steps)
        return [Perturbed(ball.image(), steps) for ball in balls]

    return perturb


pgd = _signed_descent(random_start=False)
tog = _signed_descent(random_start=True)


def _training_losses(
    surrogate: Surrogate, images: Sequence[Tensor], plans: Sequence[Plan], rngs: Sequence[Generator]
) -> list[Tensor]:
    losses = []
    devices = [surrogate.device] if surrogate.device.type == "cuda" else []
    for image, plan, rng in zip(images, plans, rngs, strict=True):
        # Training losses sample anchors from torch's global generator.
        with torch.random.fork_rng(devices), explained(surrogate.detector.name):
            torch.manual_seed(int(rng.integers(2**63)))
            if plan.request.untargeted:  # away from the truth
                truth = plan.relabel({at: item.was for at, item in enumerate(plan.objects)})
                losses.append(-surrogate.training_loss(image, truth))
            else:
                losses.append(surrogate.training_loss(image, plan))
    return losses


def _resized_and_padded(image: Tensor, plan: Plan, rng: Generator) -> tuple[Tensor, Plan]:
    """DIM (Xie et al., 2019): half of the time, up to a tenth smaller, anywhere in the frame."""
    if rng.random() < 0.5:
        return image, plan
    height, width = image.shape[1:]
    scale = rng.uniform(0.9, 1.0)
    rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
    top, left = int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1))
    smaller = resized_tensor(image, (rows, columns), antialias=False)
    padded = functional.pad(smaller, (left, width - columns - left, top, height - rows - top))
    stretch = [columns / width, rows / height] * 2
    return padded, plan.moved(lambda boxes: boxes * stretch + [left, top] * 2)
