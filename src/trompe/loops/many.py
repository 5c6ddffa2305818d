"""Attacking many images into one folder. One bad image does not stop the rest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trompe.cases import check_request
from trompe.errors import TrompeError, Unattackable
from trompe.loops.campaign import Campaign, Job
from trompe.progress import Progress
from trompe.result import Result
from trompe.values.request import ImageRequest


class Tally(NamedTuple):
    records: list[dict[str, Any]]
    skipped: list[str]  # had nothing to attack
    failed: list[str]


def attack_many(
    campaign: Campaign,
    requests: Sequence[ImageRequest],
    folder: Path,
    tally: Tally,
    progress: Progress,
) -> None:
    """Fills `tally` as it goes. With a single image, whatever stops it is raised."""
    for request in dict.fromkeys(entry.request for entry in requests):
        check_request(request, campaign.method.attacker.context)
    # An input may lie in the folder, and even be an earlier result: its name is never used.
    inputs = (entry.image.resolve() for entry in requests)
    taken = {
        p.stem.casefold()
        for p in inputs
        if p.parent == folder.resolve() and p.suffix.lower() == ".png"
    }
    on_step = progress.on_step if len(requests) == 1 else None

    def note(path: Path | None, error: TrompeError) -> None:
        if len(requests) == 1:
            raise error
        line = str(error) if str(path) in str(error) else f"{path}: {error}"
        (tally.skipped if isinstance(error, Unattackable) else tally.failed).append(line)
        progress.say(f"skipped: {line}")

    def results(jobs: Sequence[Job]) -> list[Result]:
        try:
            return campaign.run(jobs, on_step)
        except TrompeError as error:
            if len(jobs) > 1:  # to find which image is at fault
                return [result for job in jobs for result in results([job])]
            note(jobs[0].source, error)
            return []

    progress.start("images", len(requests))
    for start in range(0, len(requests), campaign.batch_size):
        entries, jobs = requests[start : start + campaign.batch_size], []
        for entry in entries:
            try:
                jobs.append(campaign.prepare(entry.image, entry.request))
            except TrompeError as error:
                note(entry.image, error)
        for result in results(jobs):
            output = result.save(folder, taken=taken)
            tally.records.append({"output": str(output), **result.to_dict()})
        progress.advance(len(entries))
