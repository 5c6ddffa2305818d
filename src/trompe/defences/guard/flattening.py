"""Smoothing that keeps strong edges (after Perona and Malik, 1990).

An attack can draw its label only in low contrast. This wipes the drawing and leaves the object.
"""

from torch import Tensor
from torch.nn.functional import pad

_REACHES = (1, 2, 4)  # pixels
_STRONG_EDGE = 40.0  # grey levels


def flattened(pixels: Tensor) -> Tensor:
    """Of a float image [3,H,W], with a gradient for the adaptive attacker."""
    for reach in _REACHES:
        for axis, other in ((1, (0, 0)), (2, ())):
            if (length := pixels.shape[axis] - reach) > 0:
                edges = pixels.narrow(axis, reach, length) - pixels.narrow(axis, 0, length)
                flow = edges * ((edges * edges).mean(0) / (-2 * _STRONG_EDGE**2)).exp() / 4
                pixels = pixels + pad(flow, (*other, 0, reach)) - pad(flow, (*other, reach, 0))
    return pixels
