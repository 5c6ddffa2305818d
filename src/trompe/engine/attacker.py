"""The attacker's half of the path: plan and perturb. No victim is in reach from here."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trompe.context import Context, Pspm
from trompe.detectors.base import Detector
from trompe.detectors.surrogate import Surrogate
from trompe.engine.case import Case
from trompe.errors import TrompeError, explained
from trompe.perturbers import OnStep
from trompe.perturbers.descent import ExtraLoss
from trompe.planners import make_plan
from trompe.plugins.loading import Plugin
from trompe.values.images import Image
from trompe.values.plan import Plan


@dataclass(frozen=True, eq=False)
class Attacker:
    """Its keys hold all that decides a plan, and all that decides an attack on one."""

    detectors: Sequence[Detector]  # keeping to the context's labels
    surrogates: Sequence[Surrogate]  # the same, with gradients; none if the attack needs none
    context: Context
    planner: Plugin
    perturber: Plugin
    seed: int
    pspm: Pspm | None
    extra_loss: ExtraLoss | None
    plan_key: str
    attack_key: str
    reached: Image | None = None  # by an earlier attack on the one image, to go on from

    def plan(self, case: Case) -> Plan:
        rng = case.generator(self.seed, "plan")
        plan = make_plan(case.scene, case.request, self.context, self.planner, rng, self.pspm)
        if self.pspm and case.picture in self.pspm.images:
            return plan.noting("The PSPM was measured on this image too, which flatters it.")
        return plan

    def further_plans(self, case: Case) -> Iterable[Plan]:
        plans: Any = self.planner.traits.further_plans
        return plans(case.scene, case.request, self.context, case.generator(self.seed, "plan"))

    def perturb(
        self, batch: Sequence[tuple[Image, Case, Plan]], eps: int, on_step: OnStep | None = None
    ) -> list[tuple[Image, int, float]]:
        """Each attacked image, its steps and seconds. A batch too large for memory is halved."""
        images, cases, plans = map(list, zip(*batch, strict=True))
        if eps == 0:
            return [(image, 0, 0.0) for image in images]
        rngs = [case.generator(self.seed, "perturb") for case in cases]
        given = [image.copy() for image in images] if self.perturber.source_hash else images
        extras = {"extra_loss": self.extra_loss, "on_step": on_step, "reached": self.reached}
        start = time.perf_counter()
        try:
            with explained(f"the perturber {self.perturber.name} failed"), torch.enable_grad():
                results = list(self.perturber(given, plans, self.surrogates, eps, rngs, **extras))
                _check(results, images, eps)
        except TrompeError as error:
            if len(batch) == 1 or not _is_out_of_memory(error):
                raise
        else:
            seconds = (time.perf_counter() - start) / len(batch)
            return [(image, int(steps), seconds) for image, steps in results]
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        return [result for half in halves for result in self.perturb(half, eps, on_step)]

    @property
    def batch_size(self) -> int:
        """On a CPU a batch is no faster, and its images would wait for the slowest."""
        return 8 if any(s.device.type == "cuda" for s in self.surrogates) else 1

    def describe(self) -> dict[str, Any]:
        hardware = (surrogate.network.hardware for surrogate in self.surrogates)
        return {
            "surrogates": [detector.describe() for detector in self.detectors],
            "planner": self.planner.describe(),
            "perturber": self.perturber.describe(),
            "pspm": self.pspm and self.pspm.digest,
            "seed": self.seed,
            "hardware": [{"device": str(h.device), "precision": h.precision} for h in hardware],
            "threads": torch.get_num_threads(),
        }


def _check(results: Sequence[Any], images: Sequence[Image], eps: int) -> None:
    if len(results) != len(images) or any(not isinstance(r, tuple) or len(r) != 2 for r in results):
        raise TrompeError("it must return an (image, steps) pair for each image")
    for (image, _), clean in zip(results, images, strict=True):
        if not isinstance(image, np.ndarray) or (image.dtype, image.shape) != ("u1", clean.shape):
            raise TrompeError("it must return uint8 arrays of the clean image's shape")
        if (reach := int((np.maximum(image, clean) - np.minimum(image, clean)).max())) > eps:
            raise TrompeError(f"it moved a pixel by {reach}, where ε is {eps}")


def _is_out_of_memory(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, torch.OutOfMemoryError) or _is_out_of_memory(error.__cause__)
    )
