"""Annotations in flat arrays, so that a million boxes cost little."""

from dataclasses import dataclass

from trompe.boxes import Bools, Floats, Ints
from trompe.labels import Labels


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are in order of id. Image i owns the boxes from `starts[i]` to `starts[i + 1]`."""

    labels: Labels
    image_ids: Ints  # [images]
    image_names: tuple[str, ...]  # [images]
    sizes: Ints  # [images, 2]: width, height
    starts: Ints  # [images + 1]
    label_ids: Ints  # [boxes]: positions in `labels`
    boxes: Floats  # [boxes, 4]: corners in pixels
    crowd: Bools  # [boxes]
    difficult: Bools  # [boxes]
