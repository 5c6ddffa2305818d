"""What the guard measures. Each signal grows with suspicion, and a calibration judges them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from trompe.defences.finding import Signal
from trompe.defences.guard.cleanings import CLEANINGS, Cleaning
from trompe.defences.guard.mottling import MEASURED_AT, mottling
from trompe.defences.guard.penalty import penalty
from trompe.plugins.traits import declares
from trompe.values.boxes import Floats, areas
from trompe.values.images import Image, shrunk
from trompe.values.plan import MATCH_IOU
from trompe.values.scene import Object, Scene, found_again

if TYPE_CHECKING:
    from trompe.detectors.base import Detector

_FAINT = 0.01
_FLATTENED_WEIGHT = 3  # of the view that uncovers an object under a strong attack
_STEADY_SIZE = 0.1  # of the image's longer side: smaller objects come and go on clean images too
_MIRRORED_WEIGHT, _MIRRORED_TRUST = 2, 3  # a mirror loses no detail, so even small objects survive


@declares(needs_calibration=True, penalty=penalty)
def measure(
    scene: Scene, image: Image, detector: "Detector", second: "Detector | None"
) -> list[Signal]:
    views = [_view(detector, cleaning, image) for cleaning in CLEANINGS]
    signals = [_fading(scene, views), _appearing(scene, views), _mottling(scene, image)]
    if second is not None:
        known = np.array([label in second.labels for label in scene.labels], dtype=bool)
        falls = _falls(scene, second.detect(image, _FAINT), known / 2)
        signals.append(_worst("second", "is not seen by the second detector", scene, falls))
    return signals


def _view(detector: "Detector", cleaning: Cleaning, image: Image) -> Scene:
    """Even the faintest detections in the cleaned image, in the original's pixels."""
    seen = detector.detect(cleaning(image), min(_FAINT, detector.threshold))
    height, width = image.shape[:2]
    boxes = cleaning.moved(seen.boxes, (seen.width, seen.height), (width, height))
    objects = (
        Object(found.label, box, found.score)
        for found, box in zip(seen.objects, boxes, strict=True)
    )
    return Scene(width, height, tuple(objects))


def _steadiness(scene: Scene, trust: Floats | float) -> Floats:
    sizes = np.sqrt(areas(scene.boxes)) / max(scene.width, scene.height)
    return np.minimum(sizes * trust / _STEADY_SIZE, 1)


def _falls(scene: Scene, view: Scene, trust: Floats | float) -> Floats:
    """How far each object's score falls in the view, as a logarithm."""
    support = (found_again(scene, view, MATCH_IOU) * view.scores).max(axis=1, initial=_FAINT)
    falls: Floats = np.log(scene.scores.clip(_FAINT) / support)
    return falls * _steadiness(scene, trust)


def _worst(name: str, words: str, scene: Scene, falls: Floats) -> Signal:
    if not scene.objects:
        return Signal(name, 0.0, "there is no object")
    worst = int(falls.argmax())
    return Signal(name, float(falls[worst]), f'"{scene.labels[worst]}" {words}', worst)


def _fading(scene: Scene, views: Sequence[Scene]) -> Signal:
    """The most that one object's score falls, on average over the views."""
    falls = [
        _falls(scene, view, _MIRRORED_TRUST if cleaning.mirror else 1)
        for cleaning, view in zip(CLEANINGS, views, strict=True)
    ]
    weights = [_MIRRORED_WEIGHT if cleaning.mirror else 1 for cleaning in CLEANINGS]
    mean = np.average(falls, axis=0, weights=weights)
    return _worst("fading", "fades when the image is cleaned", scene, mean)


def _appearing(scene: Scene, views: Sequence[Scene]) -> Signal:
    """The score of the best object that only the cleaned image shows, on average over the views."""
    news = [_best_new_object(scene, view) for view in views]
    weights = [_FLATTENED_WEIGHT if cleaning.flatten else 1 for cleaning in CLEANINGS]
    value = float(np.average([score for score, _ in news], weights=weights))
    words = f'"{max(news)[1]}" appears when the image is cleaned' if value else "nothing appears"
    return Signal("appearing", value, words)


def _best_new_object(scene: Scene, view: Scene) -> tuple[float, str]:
    scores = (
        view.scores * _steadiness(view, 2 / 3) * ~found_again(scene, view, MATCH_IOU).any(axis=0)
    )
    return max(zip(scores.tolist(), view.labels, strict=True), default=(0.0, ""))


def _mottling(scene: Scene, image: Image) -> Signal:
    small = shrunk(image, MEASURED_AT).astype(np.float64)
    found = mottling(small, scene.boxes * small.shape[1] / scene.width, np.quantile)
    worst = max(found, key=found.__getitem__, default=None)
    where = "the image" if worst is None else f'"{scene.labels[worst]}"'
    value = float(found.get(worst, 0))
    return Signal("mottling", value, f"the colours of {where} are mottled", worst)
