"""Running a study, on this process or on a cluster, and saying first what that will take."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from trompe.engine.attacker import Attacker
from trompe.engine.run import Method
from trompe.engine.store import Record
from trompe.engine.workers import batched, mapped, usable_workers
from trompe.errors import TrompeError
from trompe.progress import OutOfTime, Progress
from trompe.studies.cases import CaseSource, StudyCase
from trompe.studies.cluster import on_cluster
from trompe.studies.folder import Folder
from trompe.studies.study import Study
from trompe.values.parts import Part

_USUAL_REPEATS = 3  # of a search


class Estimate(NamedTuple):
    cases: int
    due: int
    attacks: int
    seconds: float

    def __str__(self) -> str:
        if not self.due:
            return f"All {self.cases} cases are done."
        size, unit = (1, "s") if self.seconds < 120 else (60, "min")
        span = f"{max(self.seconds / size, 1):,.0f} {unit}"
        return (
            f"{self.due} of {self.cases} cases to do: {self.attacks} attacks, in about "
            f"{span if self.seconds < 7200 else f'{self.seconds / 3600:.1f} h'} on one worker."
        )


def prepare(
    study: Study, folder: Folder, shard: Part, progress: Progress, writes: bool = True
) -> tuple[list[StudyCase], Estimate]:
    """The shard's cases that are still to do, and what they will take."""
    folder.require_ours()
    cases = CaseSource(study.file, study.setup, folder, writes=writes).cases(progress)
    if writes:
        folder.define(study.manifest(shard.count), [case.line(folder.path) for case in cases])
    own = [case for case in cases if shard.holds(case.position)]
    due = [case for case in own if not folder.is_finished(case.id, study.key)]
    attackable, attacks, seconds = [entry for entry in due if entry.case], 0, 0.0
    if attackable:
        records = (entry.record(folder) for entry in attackable)
        left = np.sum(
            [[_is_due(r, method) for _, method in study.methods] for r in records], axis=0
        )
        attacks, seconds = int(left.sum()), _seconds(study, attackable[0], left, len(attackable))
    return due, Estimate(len(own), len(due), attacks, seconds)


def work(
    study: Study,
    folder: Folder,
    due: Sequence[StudyCase],
    progress: Progress,
    cluster: str | None = None,
    workers: int | None = None,
) -> None:
    size = study.file.batch or max(method.attacker.batch_size for _, method in study.methods)
    batches = batched(due, size)
    finished: Generator[tuple[Sequence[StudyCase], list[str]]]
    if cluster and study.objects:
        raise TrompeError(
            f"a cluster cannot be sent {next(iter(study.objects))}; use python:FILE.py:NAME"
        )
    if cluster and batches:
        finished = on_cluster(study, folder, batches, cluster, workers, progress)
    else:
        count = usable_workers(1 if workers is None else workers, study.setup.device)
        finished = mapped(lambda batch: (batch, study.work_on(folder, batch)), batches, count)
    progress.start("cases", len(due))
    told: set[str] = set()
    with closing(finished):
        for batch, problems in finished:
            for problem in sorted(set(problems) - told):
                progress.say(f"failed: {problem}")
            told.update(problems)
            progress.advance(len(batch))


def _is_due(record: Record, method: Method) -> bool:
    """A search that has begun is taken to be done."""
    attacker, eps = method.attacker, 1 if method.eps == "min" else method.eps
    is_planned = attacker.plan_key in record.held["plans"]
    return not (is_planned and record.stored(attacker, record.plan(attacker), eps))


def _seconds(study: Study, sample: StudyCase, left: Sequence[int], cases: int) -> float:
    """From the first steps of each attack on one case, and each victim's inference."""
    record, seconds, attackers = sample.record(), 0.0, dict[str, Attacker]()
    attacking = cache(lambda key: _attack_seconds(attackers[key], record))
    with suppress(TrompeError):  # the case will meet this too, and record it
        start = time.perf_counter()
        for victim in study.setup.victims:
            victim.detector.detect(record.clean)
        judging = time.perf_counter() - start
        for (_, method), count in zip(study.methods, left, strict=True):
            attackers[key := method.attacker.attack_key] = method.attacker
            once = (count * attacking(key) if count and method.eps else 0) + cases * judging
            seconds += float(once) * (_USUAL_REPEATS if method.search else 1)
    return seconds


def _attack_seconds(attacker: Attacker, record: Record) -> float:
    """0 for a perturber that does not tell of its steps."""
    times, most = [time.perf_counter()], [0]

    def on_step(step: int, steps: int) -> None:
        times.append(time.perf_counter())
        most[0] = min(steps, attacker.perturber.traits.usual_steps or steps)
        if step >= len(attacker.surrogates) + (times[-1] - times[0] < 1):  # one more warms it up
            raise OutOfTime

    if attacker.perturber.accepts("on_step"):
        with suppress(OutOfTime):
            attacker.perturb([(record.clean, record.case, record.plan(attacker))], 8, on_step)
    return most[0] * float(np.diff(times)[-len(attacker.surrogates) :].mean()) if most[0] else 0
