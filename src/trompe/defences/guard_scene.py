"""The guard and the scene check as one defence, under one calibration.

Clean photographs are now mottled and now odd, but seldom both. A transfer attack is both.
"""

from typing import TYPE_CHECKING

from trompe.context import Context
from trompe.defences.finding import Signal
from trompe.defences.guard.penalty import penalty
from trompe.defences.guard.signals import measure
from trompe.defences.scene import PASSED, check_scene
from trompe.plugins.traits import declares
from trompe.values.images import Image
from trompe.values.scene import Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector


@declares(needs_calibration=True, needs_size=True, reads_scene_model=True, penalty=penalty)
def measure_both(
    scene: Scene, image: Image, detector: "Detector", second: "Detector | None", context: Context
) -> list[Signal]:
    signals, found = measure(scene, image, detector, second), check_scene(scene, context)
    mottling = next(signal for signal in signals if signal.name == "mottling")
    oddest = found.reason.removeprefix(PASSED)
    reason = f"{mottling.reason}, and the scene is odd: {oddest}"
    return [*signals, Signal("odd mottling", mottling.value * found.score, reason, mottling.object)]
