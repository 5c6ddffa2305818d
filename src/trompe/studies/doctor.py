"""Checking a detector before a long run."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou, clip_boxes_to_image

from trompe.context import BUILT_IN, load_context
from trompe.detectors.base import Detector
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.errors import TrompeError, explained
from trompe.perturbers.soundness import MISLEADING, check_gradient
from trompe.values.images import Image
from trompe.values.labels import Labels
from trompe.values.scene import Scene

_COMPARED = 10
_SAME_BOX = 0.7
_SAME_SCORE = 0.15  # bfloat16 alone moves a small network's scores by nearly this
_ROUNDING = 0.005


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def examine(detector: Detector, image: Image) -> Iterator[Check]:
    yield _labels(detector.labels)
    try:
        if finding := detector.check_pixels(image):
            yield Check("pixels", True, finding)
    except TrompeError as error:
        yield Check("pixels", False, str(error))
        return  # all that follows would be of a misfed network
    scene = detector.detect(image)
    found = ", ".join(f"{o.label} {o.score:.2f}" for o in scene.objects[:5])
    count = f"{len(scene.objects)} over {detector.threshold:g}"
    yield Check("detections", True, f"{count}: {found or 'try an image of its own kind'}")
    speed = f"inference {_seconds(lambda: detector.detect(image)):.3f} s"
    try:
        surrogate = Surrogate.of(detector)
        yield agreement(surrogate, image, scene if scene.objects else detector.detect(image, 1e-3))
        size, leads = check_gradient(surrogate, image)
    except TrompeError as error:
        yield Check("gradient", False, f"{error}. It can still be a victim")
    else:
        sound = f"a step along it works, and it has a mean size of {size:.2g}"
        yield Check("gradient", leads, sound if leads else f"{MISLEADING}; it is masked")
        hardware = surrogate.network.hardware
        step = _seconds(lambda: _gradient_step(surrogate, image))
        speed += f", gradient step {step:.3f} s ({hardware.device}, {hardware.precision})"
    yield Check("speed", True, speed)


def _labels(labels: Labels) -> Check:
    fitting = (name for name in BUILT_IN if all(one in labels for one in load_context(name).labels))
    name = next(fitting, None)
    context = (
        f"the {name} context fits" if name else "they need a context from trompe context build"
    )
    shown = ", ".join(labels[:5]) + ", ..." * (len(labels) > 5)
    return Check("labels", True, f"{len(labels)} ({shown}); {context}")


@torch.no_grad()
def disagreement(surrogate: Surrogate, image: Image, scene: Scene) -> list[float]:
    """For each reported object, the least gap in score to a candidate there; 1 if it has none."""
    (candidates,) = surrogate.candidates([as_tensor(image, surrogate.device).float()])
    boxes = clip_boxes_to_image(candidates.boxes, (scene.height, scene.width))
    gaps = []
    for found in scene.objects:
        box = candidates.boxes.new_tensor([found.box])
        close = (box_iou(box, boxes)[0] > _SAME_BOX) | ((boxes - box).abs().amax(1) < 2)
        column = surrogate.classes.position(found.label)
        scores = candidates.log_odds(close.nonzero()[:, 0])[:, column].sigmoid()
        gaps.append(float((scores - found.score).abs().min()) if len(scores) else 1.0)
    return gaps


def agreement(surrogate: Surrogate, image: Image, scene: Scene) -> Check:
    scene = replace(scene, objects=scene.objects[:_COMPARED])
    if not scene.objects:
        advice = "nothing is detected to compare its two paths on; try another image"
        return Check("agreement", False, advice)
    with explained(f"{surrogate.detector.name} cannot be a surrogate"):
        gaps = np.array(disagreement(surrogate, image, scene))
        swapped = np.array(disagreement(surrogate, image[..., ::-1], scene))
    # Trained models mind the order of colours so little that the gaps alone may not show it.
    if swapped.mean() < gaps.mean() / 2 and gaps.mean() > _ROUNDING:
        advice = "its two paths agree better with red and blue swapped; both are given RGB"
        return Check("agreement", False, advice)
    agreeing = gaps[gaps <= [min(_SAME_SCORE, found.score / 2) for found in scene.objects]]
    if (wrong := len(gaps) - len(agreeing)) > len(gaps) // 5:
        advice = "check the channel order, normalisation and padding of its differentiable path"
        detail = f"its two paths differ on {wrong} of {len(gaps)} objects; {advice}"
        return Check("agreement", False, detail)
    share = f"{len(agreeing)} of {len(gaps)} objects"
    return Check("agreement", True, f"its two paths agree on {share}, to {agreeing.max():.3f}")


@torch.enable_grad()
def _gradient_step(surrogate: Surrogate, image: Image) -> None:
    pixels = as_tensor(image, surrogate.device).float().requires_grad_()
    torch.autograd.grad(surrogate.candidates([pixels])[0].logits.amax(), pixels)


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
