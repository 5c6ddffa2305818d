"""Changes to an image that a real object survives better than a perturbation does."""

from dataclasses import dataclass

import numpy as np
import torch

from trompe.boxes import Floats
from trompe.defences.guard.flattening import flattened
from trompe.detectors.surrogate import as_image, as_tensor
from trompe.images import Image, shrunk, through_jpeg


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
