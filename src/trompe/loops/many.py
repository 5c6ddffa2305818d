"""Attacking many images into one folder. One bad image does not stop the rest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trompe.cases import check_request
from trompe.errors import TrompeError, Unattackable
from trompe.loops.campaign import Campaign, Job
from trompe.progress import Progress
from trompe.request import ImageRequest


class Tally(NamedTuple):
    records: list[dict[str, Any]]
    skipped: list[str]  # had nothing to attack
    failed: list[str]


def attack_many(
    campaign: Campaign, requests: Sequence[ImageRequest], folder: Path, progress: Progress
) -> Tally:
    """With a single image, whatever stops it is raised."""
    for request in dict.fromkeys(entry.request for entry in requests):
        check_request(request, campaign.method.attacker.context)
    tally = Tally([], [], [])
    # An input may lie in the folder, and even be an earlier result: its name is never used.
    taken = {
        entry.image.stem.casefold()
        for entry in requests
        if entry.image.resolve().parent == folder.resolve()
    }

    def note(path: Path | None, error: TrompeError) -> None:
        if len(requests) == 1:
            raise error
        line = str(error) if str(path) in str(error) else f"{path}: {error}"
        (tally.skipped if isinstance(error, Unattackable) else tally.failed).append(line)
        progress.say(f"skipped: {line}")

    progress.start("images", len(requests))
    for start in range(0, len(requests), campaign.batch_size):
        entries, jobs = requests[start : start + campaign.batch_size], list[Job]()
        for entry in entries:
            try:
                jobs.append(campaign.prepare(entry.image, entry.request))
            except TrompeError as error:
                note(entry.image, error)
        try:
            for result in (
                campaign.run(jobs, progress.on_step if len(requests) == 1 else None) if jobs else ()
            ):
                output = result.save(folder, taken=taken)
                tally.records.append({"output": str(output), **result.to_dict()})
        except TrompeError as error:
            for job in jobs:
                note(job.source, error)
        progress.advance(len(entries))
    return tally
