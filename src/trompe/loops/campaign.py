"""Attacks with one set of settings: the whole path, from an image to a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trompe.attacker import Attempt
from trompe.cases import Case
from trompe.defences.clique import check_clique
from trompe.loops.method import Budget, Method
from trompe.loops.min_eps import HIGHEST_EPS
from trompe.perturbers import OnStep
from trompe.planners import start_plan
from trompe.result import Result
from trompe.values.images import Image, ImageLike, load_image
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.verdict import Verdict, Victim

WHITEBOX_NOTE = (
    "The whitebox perturber stops as soon as the surrogates give way, so this result tells "
    "nothing of other detectors."
)


class Job(NamedTuple):
    source: Path | None
    image: Image
    asked: Request
    case: Case
    plan: Plan


@dataclass(frozen=True)
class Campaign:
    method: Method
    victims: tuple[Victim, ...]
    eps: Budget

    def prepare(self, source: ImageLike, request: Request) -> Job:
        """Detect and plan."""
        image = load_image(source)
        case = self.method.attacker.case(image, request)
        path = Path(source) if isinstance(source, str | Path) else None
        return Job(path, image, request, case, self.method.attacker.plan(case))

    @property
    def _attacks_once(self) -> bool:
        return self.eps != "min" and not self.method.asks_victim and not self.method.evades

    @property
    def batch_size(self) -> int:
        return self.method.attacker.batch_size if self._attacks_once else 1

    def run(self, jobs: Sequence[Job], on_step: OnStep | None = None) -> list[Result]:
        """Perturb and judge. Jobs that take a single attack go through in one batch."""
        ready: Sequence[Attempt | None] = [None] * len(jobs)
        if len(jobs) > 1 and self._attacks_once:
            _, images, _, cases, plans = zip(*jobs, strict=True)
            ready = self.method.attacker.perturb(images, cases, plans, int(self.eps), on_step)
        return [
            self._finish(job, attempt, on_step) for job, attempt in zip(jobs, ready, strict=True)
        ]

    def _finish(self, job: Job, ready: Attempt | None, on_step: OnStep | None) -> Result:
        attacker = self.method.attacker
        spent: list[tuple[int, float]] = []

        def attempt(plan: Plan, eps: int) -> Attempt:
            made = ready or attacker.perturb([job.image], [job.case], [plan], eps, on_step)[0]
            spent.append((made.steps, made.seconds))
            return made

        clean = {attacker.detectors[0].fingerprint: job.case.scene}

        def verdicts(victims: Sequence[Victim], made: Attempt) -> list[Verdict]:
            for detector in (v.detector for v in victims if v.detector.fingerprint not in clean):
                clean[detector.fingerprint] = detector.detect(job.image)
            return [
                v.verdict(made.plan, clean[v.detector.fingerprint], made.image) for v in victims
            ]

        own = [Victim(detector, attacker.context) for detector in attacker.detectors]
        outcome = self.method.run(
            job.case,
            job.plan,
            self.eps,
            attempt,
            partial(verdicts, self.victims),
            partial(verdicts, own),
        )
        notes = [*attacker.context.notes, *outcome.attempt.plan.notes]
        if attacker.perturber.name == "whitebox":
            notes.append(WHITEBOX_NOTE)
        if self.eps == "min" and not outcome.found_minimum:
            notes.append(f"No ε up to {HIGHEST_EPS} fooled the surrogates.")
        single = start_plan(job.case.scene, job.case.request, attacker.context)
        baseline = {
            "clean_flagged": check_clique(job.case.scene, attacker.context).flagged,
            "single_flagged": not attacker.context.cooccurrence.is_consistent(single.labels),
        }
        settings = {**attacker.describe(), "eps": self.eps, "evade": self.method.evades}
        settings["victims"] = [victim.detector.describe() for victim in self.victims]
        if self.method.asks_victim:
            settings["retries"] = self.method.retries
        return Result(
            job.image,
            outcome.attempt.image,
            job.asked,
            job.case.scene,
            outcome.attempt.plan,
            outcome.attempt.eps,
            sum(steps for steps, _ in spent),
            sum(seconds for _, seconds in spent),
            outcome.queries,
            tuple(verdicts(self.victims, outcome.attempt)),
            baseline,
            settings,
            tuple(notes),
            job.source,
        )
