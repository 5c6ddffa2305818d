"""Changes to an image that a real object survives better than a perturbation does."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trompe.detectors.tensors import as_image, as_tensor
from trompe.values.boxes import Floats
from trompe.values.images import Image, shrunk, through_jpeg

_REACHES = (1, 2, 4)  # pixels
_STRONG_EDGE = 40.0  # grey levels


@dataclass(frozen=True)
class Cleaning:
    mirror: bool = False
    size: int = 1280  # the longer side, at most
    share: float = 1.0  # of the image's own size, at most
    flatten: bool = False
    quality: int | None = None

    def __call__(self, image: Image) -> Image:
        image = shrunk(image, max(min(self.size, round(max(image.shape[:2]) * self.share)), 1))
        if self.mirror:
            image = np.ascontiguousarray(image[:, ::-1])
        if self.flatten:
            image = as_image(flattened(as_tensor(image, torch.device("cpu")).contiguous().float()))
        return through_jpeg(image, self.quality) if self.quality else image

    def moved(self, boxes: Floats, size: tuple[int, int], new_size: tuple[int, int]) -> Floats:
        """Boxes carried into the cleaned image, or back out of it. Sizes are (width, height)."""
        boxes = boxes * np.tile(np.divide(new_size, size), 2)
        if self.mirror:
            boxes[:, [0, 2]] = new_size[0] - boxes[:, [2, 0]]
        return boxes


CLEANINGS = (
    Cleaning(mirror=True),
    Cleaning(size=416, flatten=True),
    Cleaning(size=288, share=0.7, quality=60),
)


def flattened(pixels: Tensor) -> Tensor:
    """A float image [3,H,W], smoothed but for its strong edges (after Perona and Malik, 1990).

    An attack can draw its label only in low contrast. This wipes the drawing and leaves the object.
    """
    for reach in _REACHES:
        for axis, other in ((1, (0, 0)), (2, ())):
            if (length := pixels.shape[axis] - reach) > 0:
                edges = pixels.narrow(axis, reach, length) - pixels.narrow(axis, 0, length)
                flow = edges * ((edges * edges).mean(0) / (-2 * _STRONG_EDGE**2)).exp() / 4
                pixels = pixels + pad(flow, (*other, 0, reach)) - pad(flow, (*other, reach, 0))
    return pixels
