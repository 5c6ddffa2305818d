"""What an audit needs before it attacks: a context, a guard, surrogates, and its first doubts."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trompe.context import BUILT_IN, Context, build_context, load_context, save_context
from trompe.datasets import Dataset
from trompe.datasets.load import Photographs
from trompe.defences.calibration import Calibration, load_calibration
from trompe.defences.load import fit_calibration, unfitted
from trompe.detectors.backbone import Backbone
from trompe.detectors.base import Detector
from trompe.detectors.surrogate import Surrogate
from trompe.errors import TrompeError
from trompe.perturbers.soundness import MISLEADING, check_gradient
from trompe.progress import Progress
from trompe.storage.digests import digest
from trompe.studies.doctor import agreement
from trompe.values.images import load_image, readable_images

FALSE_ALARMS = 0.05
FEWEST_TO_CALIBRATE, MOST_TO_CALIBRATE = 19, 200
_TRIED = 3  # photographs, as rounding alone may spoil one
_ENOUGH_KNOWN = 0.9  # of the labels
_MOST_BOXES = 15_000  # for the scene model, which then trains in a quarter of a minute


class Division(NamedTuple):
    tested: list[Path]
    calibrating: list[Path]
    calibrating_split: str


def divided(training: Photographs, held_out: Photographs) -> Division:
    """A detector is steadier on images that it was trained on, so a guard calibrated on those would
    raise too many alarms. They are used only where the held-out ones are too few to share.
    """
    spare = min(len(held_out.paths) // 3, MOST_TO_CALIBRATE)
    if spare >= FEWEST_TO_CALIBRATE:
        return Division(held_out.paths[spare:], held_out.paths[:spare], "held-out")
    return Division(held_out.paths, training.paths if training.annotated else [], "training")


def context_for(training: Dataset, folder: Path, name: str) -> Context:
    for known in map(load_context, BUILT_IN):
        if len(known.labels) == len(training.labels) and all(
            label in known.labels for label in training.labels
        ):
            return known
    content = digest(
        training.labels, np.round(training.boxes.sum(0)).tolist(), int(training.label_ids.sum())
    )
    path = folder / f"context-{content[:8]}.ctx"
    if not path.exists():
        is_small = len(training.boxes) <= _MOST_BOXES
        context = build_context(training, name=name, layouts=False, scene_model=is_small)
        if not is_small:
            every = -(-len(training.boxes) // _MOST_BOXES)
            some = training.keeping(np.arange(len(training)) % every == 0)
            context = replace(context, scene_model=build_context(some, name=name).scene_model)
        save_context(context, path)
    return load_context(path)


def teach(surrogates: Sequence[Detector], training: Dataset) -> None:
    """A backbone that lacks the dataset's labels learns them, as it could not relabel without."""
    for backbone in (one for one in surrogates if isinstance(one, Backbone)):
        if np.mean([backbone.knows(label) for label in training.labels]) < _ENOUGH_KNOWN:
            backbone.learn(training)


def calibration_for(
    detector: Detector, second: Detector | None, paths: list[Path], path: Path, progress: Progress
) -> Calibration | None:
    guard = unfitted("guard", detector, "coco", second)
    with suppress(TrompeError):  # there is none yet, or it is of an earlier revision of the guard
        return guard.calibrated(load_calibration(path)).calibration
    images = (image for _, image in progress.through("calibrating", paths, load_image))
    try:
        (calibration := fit_calibration(guard, images, FALSE_ALARMS)).save(path)
    except TrompeError as error:
        progress.say(f"The guard is left out: {error}")
        return None
    return calibration


class Examination(NamedTuple):
    seconds: float  # of an inference
    is_randomised: bool
    no_gradient: str | None  # why
    doubts: list[str]


def examined(detector: Detector, paths: Sequence[Path]) -> Examination:
    """`doctor`'s checks, on the first photographs. It raises if the detector is fed wrongly."""
    if not (images := list(islice(readable_images(paths), _TRIED))):
        raise TrompeError(f"none of the photographs can be read, such as {paths[0]}")
    detector.check_pixels(images[0])
    scenes = [detector.detect_faint(image) for image in images]
    start = time.perf_counter()
    pairs = [
        (scene, detector.detect_faint(image)) for scene, image in zip(scenes, images, strict=True)
    ]
    seconds = (time.perf_counter() - start) / len(images)
    scores = [[sum(found.score for found in scene.objects) for scene in pair] for pair in pairs]
    is_randomised = any(abs(first - second) > 1e-3 for first, second in scores)
    try:
        surrogate = Surrogate.of(detector)
        leading = [check_gradient(surrogate, image).leads for image in images]
        shown = zip(images, map(detector.reported, scenes), strict=True)
        checks = [agreement(surrogate, image, scene) for image, scene in shown if scene.objects]
    except TrompeError as error:
        return Examination(seconds, is_randomised, str(error), [])
    failed = [check.detail for check in checks if not check.ok]
    doubts = failed[:1] if len(failed) > len(checks) / 2 else []
    return Examination(
        seconds, is_randomised, None, doubts + [MISLEADING] * (np.mean(leading) < 0.5).item()
    )
