"""Changes to an image that leave real objects as they are, and spoil a fine-tuned perturbation."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
from PIL import ImageFilter

from trompe.boxes import Floats
from trompe.images import Image, shrunk, through_jpeg

USUAL_SIZE = 640  # the longer side for which the sizes here are given


@dataclass(frozen=True)
class Cleaning:
    mirror: bool = False
    size: int = 2 * USUAL_SIZE  # the longer side, at most
    share: float = 1.0  # of the image's own size, at most
    blur: float = 0.0
    quality: int | None = None

    def __call__(self, image: Image) -> Image:
        image = shrunk(image, max(min(self.size, round(max(image.shape[:2]) * self.share)), 1))
        if self.mirror:
            image = np.ascontiguousarray(image[:, ::-1])
        if self.blur:
            smooth = ImageFilter.GaussianBlur(self.radius(max(image.shape[:2])))
            image = np.array(PIL.Image.fromarray(image).filter(smooth))
        return through_jpeg(image, self.quality) if self.quality else image

    def radius(self, longest: int) -> float:
        return self.blur * max(longest / USUAL_SIZE, 0.6)

    def moved(self, boxes: Floats, size: tuple[int, int], new_size: tuple[int, int]) -> Floats:
        """Boxes carried into the cleaned image, or back out of it. Sizes are (width, height)."""
        boxes = boxes * np.tile(np.divide(new_size, size), 2)
        if self.mirror:
            boxes[:, [0, 2]] = new_size[0] - boxes[:, [2, 0]]
        return boxes


CLEANINGS = (
    Cleaning(mirror=True),
    Cleaning(blur=1.2, quality=50),
    Cleaning(size=288, share=0.7, quality=60),
)
