"""What running a study will take."""

import inspect
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import mean
from typing import NamedTuple

from trompe.detectors.surrogate import Surrogate
from trompe.errors import TrompeError
from trompe.perturbers.descent import check_gradient
from trompe.perturbers.transfer import STEPS_PER_EFFORT, transfer
from trompe.plugins.loading import Plugin
from trompe.studies.arms import Arm
from trompe.studies.bench import Bench
from trompe.studies.draw import StudyCase
from trompe.studies.record import CaseRecord
from trompe.studies.store import Store
from trompe.values.images import Image, load_image

_USUAL_WHITEBOX_STEPS = 30
_USUAL_REPEATS = 3  # of a method that attacks until it succeeds


class Estimate(NamedTuple):
    cases: int
    due: int
    attacks: int
    seconds: float

    def __str__(self) -> str:
        if not self.due:
            return f"All {self.cases} cases are done."
        return (
            f"{self.due} of {self.cases} cases to do: {self.attacks} attacks, "
            f"in about {_span(self.seconds)} on one worker."
        )


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def estimate(bench: Bench, store: Store, cases: int, due: Sequence[StudyCase]) -> Estimate:
    attackable = [entry for entry in due if entry.case]
    if not attackable:
        return Estimate(cases, len(due), 0, 0)
    records = (CaseRecord(store, entry) for entry in attackable)
    left = Counter(
        (arm.name, eps) for r in records for arm in bench.arms for eps in r.budgets_left(arm)
    )
    image = load_image(attackable[0].path)
    judging = sum(_seconds(partial(victim.detector.detect, image)) for victim in bench.victims)
    # The methods share their surrogates, but noise has none.
    surrogates = max((arm.method.attacker.surrogates for arm in bench.arms), key=len)
    step = cache(partial(_step_seconds, surrogates, image))
    seconds = 0.0
    for arm in bench.arms:
        attack = _attack_seconds(arm.method.attacker.perturber, step) if left else 0
        for eps in arm.budgets:
            once = left[arm.name, eps] * attack + len(attackable) * judging
            seconds += _repeats(arm, eps) * once
    return Estimate(cases, len(due), left.total(), seconds)


def _seconds(run: Callable[[], object]) -> float:
    """The better of two runs, unless one is slow enough to make warming up irrelevant."""
    times: list[float] = []
    while len(times) < 2 and sum(times) < 1:
        start = time.perf_counter()
        try:
            run()
        except TrompeError:
            return 0.0  # the case will meet this too, and record it
        times.append(time.perf_counter() - start)
    return min(times)


def _step_seconds(surrogates: Sequence[Surrogate], image: Image, in_turns: bool) -> float:
    """`transfer` takes one surrogate a step, on a small canvas; the others all, on the image."""
    if in_turns:
        return mean(_seconds(partial(check_gradient, s)) for s in surrogates)
    return sum(_seconds(partial(check_gradient, s, image)) for s in surrogates)


def _attack_seconds(perturber: Plugin, step: Callable[[bool], float]) -> float:
    default = inspect.signature(perturber.function).parameters.get("steps")
    steps = perturber.options.get("steps", default and default.default)
    in_turns = getattr(perturber.function, "__module__", None) == transfer.__module__
    if in_turns and steps is None:
        steps = math.ceil(perturber.options.get("effort", 1) * STEPS_PER_EFFORT)
    if not isinstance(steps, int):
        return 0
    if perturber.name == "whitebox":
        steps = min(steps, _USUAL_WHITEBOX_STEPS)
    return steps * step(in_turns)


def _repeats(arm: Arm, eps: object) -> int:
    return _USUAL_REPEATS if eps == "min" or arm.method.asks_victim or arm.method.evades else 1
