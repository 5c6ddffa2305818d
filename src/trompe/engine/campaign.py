"""Attacks with one method, kept in memory or saved to a folder of results."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from trompe.defences.clique import check_clique
from trompe.engine.case import Case
from trompe.engine.result import Result
from trompe.engine.run import Method, run, run_ahead
from trompe.engine.setup import Setup
from trompe.engine.store import Held, Record, Store
from trompe.engine.workers import batched, mapped, usable_workers
from trompe.errors import TrompeError
from trompe.perturbers import OnStep
from trompe.progress import Progress
from trompe.values.images import Image, ImageLike, load_image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.request import HIGHEST_EPS, ImageRequest, Request


class Job(NamedTuple):
    source: Path | None
    image: Image
    asked: Request
    case: Case
    plan: Plan
    held: Held


@dataclass(frozen=True)
class Campaign:
    setup: Setup
    method: Method
    settings: dict[str, Any]  # what is needed to repeat it
    asks_for_objects: bool = False  # the first victim, in place of the observer

    def prepare(self, source: ImageLike, request: Request) -> Job:
        """Detect and plan."""
        self.setup.check_request(request)
        record = Record(Store(), image := load_image(source), picture := pixel_digest(image))
        observer = self.setup.victims[0].detector if self.asks_for_objects else self.setup.observer
        record.case = self.setup.case(picture, record.scene(observer, picture), request)
        path = Path(source) if isinstance(source, str | Path) else None
        return Job(
            path, image, request, record.case, record.plan(self.method.attacker), record.held
        )

    def run(self, jobs: Sequence[Job], on_step: OnStep | None = None) -> list[Result]:
        """Perturb and judge. Jobs that take a single attack go through in batches."""
        size = self.method.attacker.batch_size
        batches = (self._begin(batch, on_step) for batch in batched(jobs, size))
        return [self._finish(*begun) for begun in chain.from_iterable(batches)]

    def _begin(self, jobs: Sequence[Job], on_step: OnStep | None) -> Iterator[tuple[Job, Record]]:
        records = [Record(Store(j.held), j.image, j.case.picture, on_step=on_step) for j in jobs]
        for job, record in zip(jobs, records, strict=True):
            record.case = job.case
        run_ahead(records, self.method)
        return ((job, records.pop(0)) for job in jobs)

    def _finish(self, job: Job, record: Record) -> Result:
        attempt, verdicts = run(record, self.method, self.setup.victims)
        notes = [*self.setup.notes, *attempt.plan.notes]
        if self.method.eps == "min" and not attempt.found_minimum:
            notes.append(f"No ε up to {HIGHEST_EPS} fooled the surrogates.")
        if record.picture in self.setup.calibration_images:
            notes.append("A defence was calibrated on this very image, which flatters it.")
        first = self.setup.victims[0]
        clean = record.scene(first.detector, record.picture).keeping(first.context.labels)
        check = {
            "clean_flagged": check_clique(clean, first.context).flagged,
            "single_flagged": self.setup.flags_single(job.case),
        }
        made = job.image, record.image(attempt.picture), job.asked, job.case.scene, attempt.plan
        spent = attempt.eps, attempt.steps, attempt.seconds, attempt.queries + self.asks_for_objects
        return Result(
            *made,
            *spent,
            tuple(verdicts),
            check,
            self.settings,
            tuple(notes),
            job.source,
            **record.likeness(attempt.picture),
        )

    def save_all(
        self, requests: Sequence[ImageRequest], folder: Path, progress: Progress, workers: int = 1
    ) -> Iterator[tuple[Path, dict[str, Any] | TrompeError]]:
        """Each image with its saved result, or with what stopped it, which stops no other."""
        for request in dict.fromkeys(entry.request for entry in requests):
            self.setup.check_request(request)
        # An input may lie in the folder, and even be an earlier result: its name is never used.
        pngs = (entry.image.resolve() for entry in requests if entry.image.suffix.lower() == ".png")
        taken = {path.stem.casefold() for path in pngs if path.parent == folder.resolve()}
        on_step = progress.on_step if len(requests) == 1 else None
        batches = batched(requests, self.method.attacker.batch_size)
        count = usable_workers(workers, self.setup.device)
        done = mapped(lambda batch: [*self._attempt(batch, on_step)], batches, count)
        with closing(done):
            for path, result in chain.from_iterable(done):
                if isinstance(result, TrompeError):
                    yield path, result
                else:
                    output = result.save(folder, taken=taken)
                    yield path, {"output": str(output), **result.to_dict()}

    def _attempt(
        self, batch: Sequence[ImageRequest], on_step: OnStep | None
    ) -> Iterator[tuple[Path, Result | TrompeError]]:
        jobs = []
        for entry in batch:
            try:
                jobs.append(self.prepare(entry.image, entry.request))
            except TrompeError as error:
                yield entry.image, error
        for job, record in self._begin(jobs, on_step):
            assert job.source is not None
            try:
                yield job.source, self._finish(job, record)
            except TrompeError as error:
                yield job.source, error
