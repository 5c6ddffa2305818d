"""Mottled colour. Photographs have little, and an attack that survives cleaning needs a lot.

The arithmetic here runs on NumPy arrays and on tensors alike, so the adaptive attacker takes the
gradient of the very thing that is measured.
"""

from collections.abc import Callable
from typing import Any

from trompe.boxes import Floats

_FEWEST_CELLS = 16


def grains(pixels: Any, boxes: Floats, median: Callable[[Any], Any]) -> dict[int | None, Any]:
    """In grey levels: for the whole of a float image [H,W,3], and each box that is large enough."""
    if min(pixels.shape[:2]) < 4:
        return {}
    greenness = pixels[..., 1] - (pixels[..., 0] + pixels[..., 2]) / 2
    coarse = _detail(sum(_corners(greenness)) / 4)
    # Sensor noise is as strong at the finest scale, and halves with each coarser one.
    noise = median(_detail(greenness)) / 2
    patches: dict[int | None, Any] = {None: coarse}
    for index, (left, top, right, bottom) in enumerate((boxes / 4).round().clip(0).astype(int)):
        patch = coarse[top:bottom, left:right]
        if patch.shape[0] * patch.shape[1] >= _FEWEST_CELLS:
            patches[index] = patch
    return {
        key: (median(patch) ** 2 - noise**2).clip(1e-6) ** 0.5 for key, patch in patches.items()
    }


def _corners(plane: Any) -> list[Any]:
    plane = plane[: plane.shape[0] // 2 * 2, : plane.shape[1] // 2 * 2]
    return [plane[row::2, column::2] for row in (0, 1) for column in (0, 1)]


def _detail(plane: Any) -> Any:
    """The size of Haar's diagonal coefficients, which straight edges hardly touch."""
    first, second, third, fourth = _corners(plane)
    return abs(first - second - third + fourth) / 2
