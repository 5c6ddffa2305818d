"""Checking a detector before a long run."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torchvision.ops import box_iou, clip_boxes_to_image

from trompe.context import BUILT_IN, load_context
from trompe.detectors.base import Detector
from trompe.detectors.surrogate import Surrogate, as_tensor
from trompe.errors import TrompeError
from trompe.images import Image
from trompe.perturbers.gradients import check_gradient
from trompe.scene import Scene

_COMPARED = 10
_SAME_BOX = 0.7
_SAME_SCORE = 0.1  # wide enough for half precision


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def examine(detector: Detector, image: Image) -> Iterator[Check]:
    labels = detector.labels
    fitting = next(
        (name for name in BUILT_IN if all(label in labels for label in load_context(name).labels)),
        None,
    )
    context = (
        f"the {fitting} context fits"
        if fitting
        else "they need a context from trompe context build"
    )
    yield Check(
        "labels",
        True,
        f"{len(labels)} ({', '.join(labels[:5])}{', ...' * (len(labels) > 5)}); {context}",
    )

    scene = detector.detect(image)
    found = (
        ", ".join(f"{o.label} {o.score:.2f}" for o in scene.objects[:5])
        or "try an image of its own kind"
    )
    yield Check("detections", True, f"{len(scene.objects)} over {detector.threshold:g}: {found}")
    speed = f"inference {_seconds(lambda: detector.detect(image)):.3f} s"
    try:
        surrogate = detector.surrogate()
        yield _agreement(
            surrogate, image, scene if scene.objects else detector.detect(image, 0.001)
        )
        yield Check(
            "gradient", True, f"finite, with a mean size of {check_gradient(surrogate, image):.2g}"
        )
    except TrompeError as error:
        yield Check("gradient", False, f"{error}. It can still be a victim")
    else:
        hardware = surrogate.network.hardware
        step = _seconds(lambda: check_gradient(surrogate, image))
        speed += f", gradient step {step:.3f} s ({hardware.device}, {hardware.precision})"
    yield Check("speed", True, speed)


@torch.no_grad()
def disagreement(surrogate: Surrogate, image: Image, scene: Scene) -> list[float]:
    """For each reported object, how far the score of its nearest candidate is; 1 if it has none."""
    (candidates,) = surrogate.candidates([as_tensor(image, surrogate.device).float()])
    boxes = clip_boxes_to_image(candidates.boxes, (scene.height, scene.width))
    gaps = []
    for found in scene.objects:
        box = candidates.boxes.new_tensor([found.box])
        close = (box_iou(box, boxes)[0] > _SAME_BOX) | ((boxes - box).abs().amax(1) < 2)
        scores = candidates.log_odds(close.nonzero()[:, 0])[
            :, surrogate.classes.position(found.label)
        ].sigmoid()
        gaps.append(float((scores - found.score).abs().min()) if len(scores) else 1.0)
    return gaps


def _agreement(surrogate: Surrogate, image: Image, scene: Scene) -> Check:
    gaps = disagreement(
        surrogate, image, Scene(scene.width, scene.height, scene.objects[:_COMPARED])
    )
    if not gaps:
        return Check(
            "agreement", False, "nothing is detected to compare its two paths on; try another image"
        )
    wrong = sum(gap > _SAME_SCORE for gap in gaps)
    if wrong > len(gaps) // 5:
        advice = "check the channel order, normalisation and padding of its differentiable path"
        return Check(
            "agreement", False, f"its two paths differ on {wrong} of {len(gaps)} objects; {advice}"
        )
    return Check(
        "agreement",
        True,
        f"its two paths agree on {len(gaps) - wrong} of {len(gaps)} objects, to {sorted(gaps)[-1 - wrong]:.3f} in score",
    )


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
