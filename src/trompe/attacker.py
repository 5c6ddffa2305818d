"""The attacker's half of the path: detect, plan, perturb. No victim is in reach from here."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from trompe.cases import Case
from trompe.context import Context, Pspm
from trompe.detectors.base import Detector
from trompe.detectors.surrogate import Surrogate
from trompe.errors import TrompeError, explained
from trompe.perturbers import OnStep
from trompe.perturbers.descent import ExtraLoss, check_gradient
from trompe.planners import make_plan
from trompe.plugins.loading import Plugin
from trompe.values.images import Image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.selectors import narrowed


class Attempt(NamedTuple):
    plan: Plan
    image: Image
    eps: int
    steps: int
    seconds: float


@dataclass(frozen=True)
class Attacker:
    detectors: tuple[Detector, ...]  # the surrogates, keeping to the context's labels
    observer: Detector  # the first of them, with all its labels
    context: Context
    planner: Plugin
    perturber: Plugin
    seed: int = 0
    pspm: Pspm | None = None
    extra_loss: ExtraLoss | None = field(default=None, compare=False)

    def case(self, image: Image, request: Request) -> Case:
        scene, request = narrowed(self.observer.detect(image), request, self.context.labels)
        return Case.draw(pixel_digest(image), scene, request, self.context, self.seed)

    def plan(self, case: Case) -> Plan:
        rng = case.generator(self.seed, "plan")
        plan = make_plan(case.scene, case.request, self.context, self.planner, rng, self.pspm)
        if self.pspm and self.planner.accepts("pspm") and case.picture in self.pspm.images:
            return plan.noting("The PSPM was measured on this image too, which flatters it.")
        return plan

    def perturb(
        self,
        images: Sequence[Image],
        cases: Sequence[Case],
        plans: Sequence[Plan],
        eps: int,
        on_step: OnStep | None = None,
    ) -> list[Attempt]:
        """All in one batch, or in halves if the device runs out of memory."""
        if eps == 0:
            return [
                Attempt(plan, image, 0, 0, 0.0) for plan, image in zip(plans, images, strict=True)
            ]
        surrogates = self.surrogates
        rngs = [case.generator(self.seed, "perturb") for case in cases]
        given = [image.copy() for image in images] if self.perturber.source_hash else images
        start = time.perf_counter()
        try:
            with explained(f"the perturber {self.perturber.name} failed"), torch.enable_grad():
                extras = {"extra_loss": self.extra_loss, "on_step": on_step}
                results = list(self.perturber(given, plans, surrogates, eps, rngs, **extras))
        except TrompeError as error:
            if len(images) == 1 or not _is_out_of_memory(error):
                raise
        else:
            seconds = (time.perf_counter() - start) / len(images)
            return self._checked(results, images, plans, eps, seconds)
        halves = slice(len(images) // 2), slice(len(images) // 2, None)
        return [
            a for h in halves for a in self.perturb(images[h], cases[h], plans[h], eps, on_step)
        ]

    def _checked(
        self,
        results: list[Any],
        images: Sequence[Image],
        plans: Sequence[Plan],
        eps: int,
        seconds: float,
    ) -> list[Attempt]:
        blame = f"the perturber {self.perturber.name}"
        if len(results) != len(images) or not all(
            isinstance(r, tuple) and len(r) == 2 for r in results
        ):
            raise TrompeError(f"{blame} must return an (image, steps) pair for each image")
        attempts = []
        for (image, steps), clean, plan in zip(results, images, plans, strict=True):
            if not isinstance(image, np.ndarray) or (image.dtype, image.shape) != (
                np.uint8,
                clean.shape,
            ):
                raise TrompeError(f"{blame} must return uint8 arrays of the clean image's shape")
            if (reach := int((np.maximum(image, clean) - np.minimum(image, clean)).max())) > eps:
                raise TrompeError(f"{blame} moved a pixel by {reach}, where ε is {eps}")
            attempts.append(Attempt(plan, image, eps, int(steps), seconds))
        return attempts

    def check(self) -> None:
        """Raise now, and not in the middle of a run, if a surrogate gives no gradient."""
        _ = self.surrogates

    @cached_property
    def surrogates(self) -> list[Surrogate]:
        """Each with its gradient checked. Noise needs none, so any detector can be its control."""
        if self.perturber.name == "noise":
            return []
        surrogates = [Surrogate.of(detector) for detector in self.detectors]
        for surrogate in surrogates:
            check_gradient(surrogate)
        return surrogates

    @property
    def batch_size(self) -> int:
        """On a CPU a batch is no faster, and its images would wait for the slowest."""
        return 8 if any(s.device.type == "cuda" for s in self.surrogates) else 1

    def describe(self) -> dict[str, Any]:
        return {
            "surrogates": [detector.describe() for detector in self.detectors],
            "planner": self.planner.describe(),
            "perturber": self.perturber.describe(),
            "context": {
                "name": self.context.name,
                "digest": self.context.digest,
                "eta": self.context.cooccurrence.eta,
            },
            "pspm": self.pspm and self.pspm.digest,
            "seed": self.seed,
            "hardware": [
                {"device": str(s.device), "precision": s.network.hardware.precision}
                for s in self.surrogates
            ],
            "threads": torch.get_num_threads(),
        }


def _is_out_of_memory(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, torch.OutOfMemoryError) or _is_out_of_memory(error.__cause__)
    )
