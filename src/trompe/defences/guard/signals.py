"""What the guard measures. Each signal grows with suspicion, and blames one object."""

from typing import TYPE_CHECKING

from trompe.defences.finding import Signal
from trompe.images import Image, through_jpeg
from trompe.scene import Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector


def measure(
    scene: Scene, image: Image, detector: "Detector", second: "Detector | None"
) -> list[Signal]:
    cleaned = detector.detect(through_jpeg(image, 50))
    gone = [label for label in scene.labels if label not in cleaned.labels]
    return [Signal("fading", len(gone), "objects fade when the image is cleaned")]
