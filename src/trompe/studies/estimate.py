"""Checking a study's surrogates, and saying what running it will take."""

import inspect
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trompe.errors import TrompeError
from trompe.images import Image, load_image
from trompe.perturbers.gradients import check_gradient
from trompe.perturbers.transfer import STEPS_PER_EFFORT
from trompe.spec import Component
from trompe.studies.bench import Arm, Bench
from trompe.studies.draw import StudyCase

_USUAL_WHITEBOX_STEPS = 30
_USUAL_REPEATS = 3  # of a method that attacks until it succeeds


class Estimate(NamedTuple):
    cases: int
    due: int
    attacks: int
    seconds: float

    def __str__(self) -> str:
        minutes = self.seconds / 60
        span = (
            f"{self.seconds:.0f} s"
            if minutes < 2
            else f"{minutes:.0f} min"
            if minutes < 120
            else f"{minutes / 60:.1f} h"
        )
        return (
            f"{self.cases} cases, {self.due} still to do: up to {self.attacks} attacks, "
            f"in about {span} on one worker"
        )


def estimate(bench: Bench, cases: int, due: Sequence[StudyCase]) -> Estimate:
    attacks = sum(len(arm.budgets) for arm in bench.arms)
    attackable = [entry for entry in due if entry.case]
    if not attackable:
        return Estimate(cases, len(due), 0, 0)
    image = load_image(attackable[0].path)
    judging = sum(_seconds(victim.detector.detect, image) for victim in bench.victims)
    seconds = 0.0
    step_seconds: dict[int, float] = {}
    for arm in bench.arms:
        surrogates = arm.method.attacker.surrogates
        for surrogate in surrogates:
            if id(surrogate.network) not in step_seconds:
                step_seconds[id(surrogate.network)] = _seconds(
                    lambda i, s=surrogate: check_gradient(s, i), image
                )  # type: ignore[misc]
        step = sum(step_seconds[id(surrogate.network)] for surrogate in surrogates)
        one = _usual_steps(arm.method.attacker.perturber) * step + judging
        seconds += sum(_repeats(arm, eps) * one for eps in arm.budgets)
    return Estimate(cases, len(due), attacks * len(attackable), seconds * len(attackable))


def _seconds(run: Callable[[Image], object], image: Image) -> float:
    """The better of two runs, unless one is slow enough to make warming up irrelevant."""
    times: list[float] = []
    while len(times) < 2 and sum(times) < 1:
        start = time.perf_counter()
        try:
            run(image)
        except TrompeError:
            return 0.0  # the case will meet this too, and record it
        times.append(time.perf_counter() - start)
    return min(times)


def _usual_steps(perturber: Component) -> float:
    default = inspect.signature(perturber.function).parameters.get("steps")
    steps = perturber.options.get("steps", default and default.default)
    if not isinstance(steps, int):
        return (
            perturber.options.get("effort", 1) * STEPS_PER_EFFORT
            if perturber.name == "transfer"
            else 0
        )
    return min(steps, _USUAL_WHITEBOX_STEPS) if perturber.name == "whitebox" else steps


def _repeats(arm: Arm, eps: object) -> int:
    return _USUAL_REPEATS if eps == "min" or arm.method.asks_victim or arm.method.evades else 1
