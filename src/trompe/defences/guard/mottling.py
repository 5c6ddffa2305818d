"""Mottled colour, even where a picture is at its calmest.

In a small patch of a photograph the colours vary along one line of RGB space, or two. An attack
moves the three channels independently, and leaves no patch alone.

The arithmetic here runs on NumPy arrays and on tensors alike, so the adaptive attacker takes the
gradient of the very thing that is measured.
"""

from collections.abc import Callable
from typing import Any

from trompe.boxes import Floats

MEASURED_AT = 640  # the longer side, at most
_CELL = 16  # pixels
_CALMEST = 0.2  # the quantile of a region's cells that speaks for it
_FEW_CELLS = 20  # a region of this many counts for half
_NOISE_WEIGHT = 1.3  # over 1, as both figures are estimates
_COLOURFUL = 10.0  # a variance of hue past which a cell is allowed more

Quantile = Callable[[Any, float], Any]


def mottling(pixels: Any, boxes: Floats, quantile: Quantile) -> dict[int | None, Any]:
    """For the whole of a float64 image [H,W,3], and each box that holds a cell."""
    rows, columns = pixels.shape[0] // _CELL, pixels.shape[1] // _CELL
    if not rows or not columns:
        return {}
    cells = pixels[: rows * _CELL, : columns * _CELL].reshape(rows, 4, 4, columns, 4, 4, 3)
    # Scaled so that sensor noise is as strong in both, and can be taken away.
    coarse = _least_variance(cells.sum(2).sum(4) / 4)
    fine = _least_variance(cells[:, 0, :, :, 0])
    regions: dict[int | None, Any] = {None: slice(None)}
    for index, (left, top, right, bottom) in enumerate((boxes / _CELL).round().clip(0).astype(int)):
        regions[index] = slice(top, bottom), slice(left, right)
    found = {}
    for key, region in regions.items():
        if count := len(own := coarse[region].flatten()):
            noise = quantile(fine[region].flatten(), _CALMEST)
            excess = (quantile(own, _CALMEST) - _NOISE_WEIGHT * noise).clip(1e-6)
            found[key] = excess**0.5 * count / (count + _FEW_CELLS)
    return found


def _least_variance(blocks: Any) -> Any:
    """[rows,4,columns,4,3] → [rows,columns]: of the colours within 2×2 squares, in the direction
    where it is least. Strictly it is 1 / Σ 1/λ over the covariance's eigenvalues, which is smooth.

    Flowers and fruit vary in every direction too, so it counts for less in a colourful cell.
    """
    squares = blocks.reshape(len(blocks), 2, 2, -1, 2, 2, 3)
    detail = squares - squares.mean((2, 5), keepdims=True)

    def covariance(one: int, other: int) -> Any:
        products = detail[..., one] * detail[..., other]
        return products.sum((1, 2, 4, 5)) / 12 + 0.01 * (one == other)

    rr, gg, bb = (covariance(channel, channel) for channel in range(3))
    rg, rb, gb = covariance(0, 1), covariance(0, 2), covariance(1, 2)
    determinant = rr * gg * bb + 2 * rg * rb * gb - rr * gb**2 - gg * rb**2 - bb * rg**2
    least = determinant / (rr * gg + rr * bb + gg * bb - rg**2 - rb**2 - gb**2)
    hue = (rr + gg + bb - rg - rb - gb) / 3  # the mean variance across the grey axis
    return least / (1 + hue / _COLOURFUL) ** 0.5
