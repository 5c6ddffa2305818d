"""Mottled colour, even where a picture is at its calmest.

In a small patch of a photograph the colours vary along one line of RGB space, or two. An attack
moves the three channels independently, and leaves no patch alone.

The arithmetic here runs on NumPy arrays and on tensors alike, so the adaptive attacker takes the
gradient of the very thing that is measured.
"""

from collections.abc import Callable
from typing import Any

from trompe.values.boxes import Floats

MEASURED_AT = 640  # the longer side, at most
_COARSE, _FINE = 6, 1  # pixels: the size of an attack's blotches, and that of a sensor's grain
_SQUARE = 2 * _COARSE  # a cell is 2×2 of these squares, and overlaps its neighbours
_CALMEST = 0.2  # the quantile of a region's cells that speaks for it
_FEW_CELLS = 20  # a region of this many counts for half
_NOISE_WEIGHT = 3.0  # real texture grows with scale too; more would flag JPEG's blocks
_COLOURFUL = 10.0  # a variance of hue past which a cell is allowed more

Quantile = Callable[[Any, float], Any]


def mottling(pixels: Any, boxes: Floats, quantile: Quantile) -> dict[int | None, Any]:
    """For the whole of a float64 image [H,W,3], and each box that holds a cell."""
    rows, columns = pixels.shape[0] // _SQUARE, pixels.shape[1] // _SQUARE
    if min(rows, columns) < 2:
        return {}
    squares = pixels[: rows * _SQUARE, : columns * _SQUARE].reshape(rows, _SQUARE, -1, _SQUARE, 3)
    coarse, fine = (_least_variance(_quarters(squares, size)) for size in (_COARSE, _FINE))
    regions: dict[int | None, Any] = {None: slice(None)}
    corners = ((boxes / _SQUARE).round() - [0, 0, 1, 1]).clip(0).astype(int)
    for index, (left, top, right, bottom) in enumerate(corners):
        regions[index] = slice(top, bottom), slice(left, right)
    found = {}
    for key, region in regions.items():
        if count := len(own := coarse[region].flatten()):
            noise = quantile(fine[region].flatten(), _CALMEST)
            excess = (quantile(own, _CALMEST) - _NOISE_WEIGHT * noise).clip(1e-6)
            found[key] = excess**0.5 * count / (count + _FEW_CELLS)
    return found


def _quarters(squares: Any, size: int) -> Any:
    """[rows,2,columns,2,3]: the colours of four blocks at each square's corner, scaled so that
    sensor noise is as strong at any size, and can be taken away.
    """
    blocks = squares[:, : 2 * size, :, : 2 * size].reshape(len(squares), 2, size, -1, 2, size, 3)
    return blocks.sum(2).sum(4) / size


def _least_variance(quarters: Any) -> Any:
    """For each cell: of the colours within its squares, in the direction where it is least.
    Strictly it is 1 / Σ 1/λ over the covariance's eigenvalues, which is smooth.

    Flowers and fruit vary in every direction too, so it counts for less in a colourful cell.
    """
    detail = quarters - quarters.mean((1, 3), keepdims=True)

    def covariance(one: int, other: int) -> Any:
        products = (detail[..., one] * detail[..., other]).sum((1, 3))
        pairs = products[1:] + products[:-1]
        return (pairs[:, 1:] + pairs[:, :-1]) / 12 + 0.01 * (one == other)

    rr, gg, bb = (covariance(channel, channel) for channel in range(3))
    rg, rb, gb = covariance(0, 1), covariance(0, 2), covariance(1, 2)
    determinant = rr * gg * bb + 2 * rg * rb * gb - rr * gb**2 - gg * rb**2 - bb * rg**2
    least = determinant / (rr * gg + rr * bb + gg * bb - rg**2 - rb**2 - gb**2)
    hue = (rr + gg + bb - rg - rb - gb) / 3  # the mean variance across the grey axis
    return least / (1 + hue / _COLOURFUL) ** 0.5
