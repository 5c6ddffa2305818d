"""What the detector is trained on: collages of random crops, at about the scale that it sees."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from numpy.random import Generator
from torch import Tensor

from trompe.detectors.base import Detector
from trompe.detectors.network import Network
from trompe.errors import TrompeError
from trompe.storage.digests import generator
from trompe.values.images import readable_images, resized

_FREE_SIDE = 448  # of the canvas, at most, for a network that takes any size
_ZOOM = 0.6, 1.6
_CLEAN_SHARE, _WEAKEST = 0.25, 0.3  # of the crops, and of ε for the others
_KEPT_PIXELS = 100_000_000  # of decoded photographs


class Collages(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Each is a canvas [3,H,W], and the share of ε [1,H,W] by which its crops are attacked. They
    follow from the seed and their number, so a resumed run goes on with the same ones.
    """

    def __init__(
        self, paths: Sequence[Path], detector: Detector, network: Network, seed: int
    ) -> None:
        self.paths, self.seed = paths, seed
        self.filters, self.frame = detector.filters, network.frame
        if (first := next(readable_images(paths), None)) is None:
            raise TrompeError(f"none of the {len(paths)} photographs to train on can be read")
        frame = network.frame(*first.shape[:2])
        height, width = (min(-(-side // 32) * 32, _FREE_SIDE) for side in frame.canvas)
        self.size = (height, width) if network.takes_any_size else frame.canvas
        self.fill = tuple(round(level) for level in network.fill)
        self._seen = lru_cache(_KEPT_PIXELS // max(frame.size) ** 2)(self._as_seen)

    def _as_seen(self, path: Path) -> PIL.Image.Image | None:
        if (image := next(readable_images([path]), None)) is None:
            return None
        for one in self.filters:
            image = one.apply(image)
        height, width = self.frame(*image.shape[:2]).size
        is_large = image.shape[0] > _ZOOM[1] * height
        seen = PIL.Image.fromarray(resized(image, width, height) if is_large else image)
        seen.info["scale"] = height / seen.height
        return seen

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor]:
        rng = generator(self.seed, "collage", number)
        canvas, strength = np.empty((*self.size, 3), np.float32), np.empty(self.size, np.float32)
        for rows in _spans(self.size[0], rng):
            for columns in _spans(self.size[1], rng):
                canvas[rows, columns] = self._crop(strength[rows, columns].shape, rng)
                strength[rows, columns] = (rng.random() > _CLEAN_SHARE) * rng.uniform(_WEAKEST, 1)
        pixels = torch.from_numpy(canvas.clip(0, 255)).permute(2, 0, 1)
        return pixels, torch.from_numpy(strength)[None]

    def _crop(self, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
        while (photograph := self._seen(self.paths[int(rng.integers(len(self.paths)))])) is None:
            pass  # one is known to open
        zoom = np.exp(rng.uniform(*np.log(_ZOOM)) + rng.normal(0, 0.07, 2))
        step, size = 1 / (zoom * photograph.info["scale"]), np.array(shape[::-1])
        left, top = rng.random(2) * (photograph.size - size * step)
        crop = photograph.transform(
            shape[::-1],  # type: ignore[arg-type]
            PIL.Image.Transform.AFFINE,
            (step[0], 0, left, 0, step[1], top),
            PIL.Image.Resampling.BILINEAR,
            fillcolor=self.fill,
        )
        pixels = np.asarray(crop, np.float32)[:, :: rng.choice([-1, 1])]
        colours = np.eye(3) + rng.normal(0, 0.2) * (np.eye(3) - 1 / 3)  # more or less saturated
        colours *= np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.03, 3))
        return pixels @ colours.astype(np.float32)


def _spans(side: int, rng: Generator) -> list[slice]:
    """Whole, so that large objects are seen too, or cut in two."""
    cut = int(side * rng.uniform(0.3, 0.7))
    return [slice(0, side)] if rng.random() < 0.4 else [slice(0, cut), slice(cut, side)]
