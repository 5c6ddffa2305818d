"""What an audit needs before it attacks: photographs, a context and a calibrated guard."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trompe.context import Context, build_context, load_context, save_context
from trompe.datasets import Dataset
from trompe.defences.calibration import load_calibration
from trompe.defences.load import fit_calibration, unfitted
from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.progress import Deadline, Progress
from trompe.storage.digests import digest
from trompe.values.images import Image, load_image

FALSE_ALARMS = 0.05
_FEWEST_TO_CALIBRATE = 19
_MOST_TO_CALIBRATE = 200


class Division(NamedTuple):
    tested: list[Path]
    calibrating: list[Path]
    calibrating_split: str


def photographs(training: Dataset, held_out: Dataset, source: Path) -> Division:
    """In an order that no seed changes, so that any two audits of a dataset can be paired.

    A detector is steadier on images that it was trained on, so a guard calibrated on those would
    raise too many alarms. They are used only where the held-out ones are too few to share.
    """
    tested = _on_disk(held_out)
    if not tested:
        raise TrompeError(
            f"{source} has annotations, but none of its held-out photographs are there"
        )
    spare = min(len(tested) // 3, _MOST_TO_CALIBRATE)
    if spare >= _FEWEST_TO_CALIBRATE:
        return Division(tested[spare:], tested[:spare], "held-out")
    return Division(tested, _on_disk(training)[:_MOST_TO_CALIBRATE], "training")


def _on_disk(dataset: Dataset) -> list[Path]:
    paths = (dataset.image_path(position) for position in range(len(dataset)))
    return sorted(filter(None, paths), key=lambda path: digest(path.name))


def context_file(training: Dataset, folder: Path, name: str) -> tuple[Path, Context]:
    content = digest(
        training.labels, np.round(training.boxes.sum(0)).tolist(), int(training.label_ids.sum())
    )
    path = folder / f"context-{content[:8]}.ctx"
    if not path.exists():
        save_context(build_context(training, name=name, layouts=False, scene_model=False), path)
    return path, load_context(path)


def calibration_file(
    detector: Detector,
    second: Detector | None,
    paths: list[Path],
    folder: Path,
    until: Deadline,
    progress: Progress,
) -> Path | None:
    """None where there are too few photographs, or too little time for the fewest that would do."""
    path, guard = folder / "guard.cal", unfitted("guard", detector, "coco", second)
    with suppress(TrompeError):  # there is none yet, or it is of an earlier revision of the guard
        guard.calibrated(load_calibration(path))
        return path
    if len(paths) < _FEWEST_TO_CALIBRATE:
        return None

    def in_time(soft: Deadline) -> Iterator[Image]:
        for used, (_, image) in enumerate(progress.through("calibrating", paths, load_image)):
            if (soft if used > 2 * _FEWEST_TO_CALIBRATE else until).left <= 0:
                return
            yield image

    try:
        fit_calibration(guard, in_time(until.share(0.4)), FALSE_ALARMS).save(path)
    except TrompeError as error:
        progress.say(f"The guard is left out: {error}")
        return None
    return path
