"""Annotations in flat arrays, so that a million boxes cost little."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trompe.datasets.photographs import Folders, Photographs
from trompe.storage.files import PathLike
from trompe.values.boxes import Bools, Floats, Ints
from trompe.values.labels import Labels
from trompe.values.parts import Part
from trompe.values.scene import Object, Scene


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
    image_folders: tuple[Folders, ...] = ()  # [images]: where each photograph may be
    split: str | None = None  # as the dataset names it; None where it has no splits

    def __len__(self) -> int:
        return len(self.image_ids)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} images, {len(self.boxes)} boxes, {len(self.labels)} labels)"

    def scene(self, position: int) -> Scene:
        """One image's objects, in the file's order and without crowd regions."""
        position = range(len(self))[position]
        objects = tuple(
            Object(self.labels[self.label_ids[row]], self.boxes[row])
            for row in range(self.starts[position], self.starts[position + 1])
            if not self.crowd[row]
        )
        width, height = self.sizes[position].tolist()
        return Scene(width, height, objects)

    def part(self, part: Part) -> "Dataset":
        return self.keeping(np.array([part.holds(position) for position in range(len(self))]))

    def keeping(self, wanted: Bools) -> "Dataset":
        """The images for which `wanted` is true. The labels stay as they are."""
        positions = np.flatnonzero(wanted).tolist()
        counts = np.diff(self.starts)
        rows = np.flatnonzero(np.repeat(wanted, counts))
        return replace(
            self,
            image_ids=self.image_ids[positions],
            image_names=tuple(self.image_names[position] for position in positions),
            image_folders=tuple(self._photographs.folders[position] for position in positions),
            sizes=self.sizes[positions],
            starts=np.concatenate([[0], np.cumsum(counts[positions])]),
            label_ids=self.label_ids[rows],
            boxes=self.boxes[rows],
            crowd=self.crowd[rows],
            difficult=self.difficult[rows],
        )

    def position_of(self, image_path: PathLike) -> int | None:
        """The image that a photograph is, by name; None if it is none, or could be several."""
        return self._photographs.position_of(Path(image_path))

    def image_path(self, position: int) -> Path | None:
        """Where an image's photograph is on this machine, if it is."""
        return self._photographs.path_of(range(len(self))[position])

    @cached_property
    def _photographs(self) -> Photographs:
        return Photographs(self.image_names, self.image_folders or ((),) * len(self))
