"""Annotations in flat arrays, so that a million boxes cost little."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trompe.datasets.photographs import Folders, Listings, NameIndex, are_namesakes
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.values.boxes import Bools, Floats, Ints
from trompe.values.images import SIDEWAYS, size_and_orientation
from trompe.values.labels import Labels
from trompe.values.parts import Part
from trompe.values.scene import Object, Scene

Size = tuple[int, int]


def measured(photograph: Path | None) -> tuple[Size | None, int]:
    """Size and EXIF orientation. A damaged photograph is reported when its pixels are needed."""
    with suppress(TrompeError):
        if photograph:
            return size_and_orientation(photograph)
    return None, 1


def fit(boxes: Floats, size: Any) -> bool:
    """Boxes may stick out of an image a little."""
    return bool((boxes.reshape(-1, 2) <= np.multiply(size, 1.05) + 1).all())


def corners_in_order(boxes: Floats) -> Floats:
    return np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are in order of id. Image i owns the boxes from `starts[i]` to `starts[i + 1]`."""

    labels: Labels
    image_ids: Ints  # [images]
    image_names: tuple[str, ...]  # [images]
    sizes: Ints  # [images, 2]: width and height as annotated
    starts: Ints  # [images + 1]
    label_ids: Ints  # [boxes]: positions in `labels`
    boxes: Floats  # [boxes, 4]: corners in the pixels of `sizes`
    crowd: Bools  # [boxes]
    difficult: Bools  # [boxes]
    image_folders: tuple[Folders, ...] = ()  # [images]: where each photograph may be
    split: str | None = None  # as the dataset names it; None where it has no splits
    in_shares: bool = False  # the files give shares of the image, which fit any shape

    def __len__(self) -> int:
        return len(self.image_ids)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} images, {len(self.boxes)} boxes, {len(self.labels)} labels)"

    def scene(self, position: int) -> Scene:
        """One image's objects, without crowd regions, in its photograph's pixels."""
        position = range(len(self))[position]
        size, boxes = self._fitted(position, self.image_path(position))
        objects = tuple(
            Object(self.labels[self.label_ids[row]], box)
            for row, box in enumerate(boxes, self.starts[position])
            if not self.crowd[row]
        )
        return Scene(*size, objects)

    def annotations_of(self, photograph_path: PathLike) -> list[dict[str, Any]] | None:
        """A photograph's true objects in its own pixels; None if it is not in the dataset."""
        path = Path(photograph_path)
        if not (positions := self._positions_of(path)):
            return None
        if len(positions) > 1:
            raise TrompeError(
                f"{path} could be any of {len(positions)} annotated images of that name; "
                "give one split, or keep the photograph in the folder that its annotation names"
            )
        _, boxes = self._fitted(positions[0], path)
        return [
            {
                "label": self.labels[self.label_ids[row]],
                "box": box.round(2).tolist(),
                "ignore": bool(self.crowd[row] or self.difficult[row]),
                "crowd": bool(self.crowd[row]),
            }
            for row, box in enumerate(boxes, self.starts[positions[0]])
        ]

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
            image_folders=tuple(self.image_folders[at] for at in positions if self.image_folders),
            sizes=self.sizes[positions],
            starts=np.concatenate([[0], np.cumsum(counts[positions])]),
            label_ids=self.label_ids[rows],
            boxes=self.boxes[rows],
            crowd=self.crowd[rows],
            difficult=self.difficult[rows],
        )

    def position_of(self, image_path: PathLike) -> int | None:
        """The image that a photograph is, by name; None if it is none, or could be several."""
        positions = self._positions_of(Path(image_path))
        return positions[0] if len(positions) == 1 else None

    def image_path(self, position: int) -> Path | None:
        """Where an image's photograph is on this machine, if it is."""
        position, name = range(len(self))[position], self.image_names[position]
        folders = self.image_folders[position] if self.image_folders else ()
        for path in self._listings.candidates(folders, name):
            is_as_named = path.as_posix().endswith("/" + name.lstrip("/"))
            if is_as_named or self._index.matches(path) == [position]:
                return path
        return None

    @cached_property
    def _listings(self) -> Listings:
        return Listings()

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.image_names)

    def _positions_of(self, path: Path) -> list[int]:
        """Joined splits may repeat a name; the photograph's own place tells those apart."""
        own = {at: self.image_path(at) for at in self._index.matches(path.absolute())}
        same = [at for at, found in own.items() if found and found.resolve() == path.resolve()]
        return same or [at for at in own if not are_namesakes(own[at], path)]

    def _boxes_of(self, position: int) -> Floats:
        return self.boxes[self.starts[position] : self.starts[position + 1]]

    def _fitted(self, position: int, photograph: Path | None) -> tuple[Size, Floats]:
        """A photograph may have been resized since it was annotated, or be shown turned."""
        (width, height), boxes = self.sizes[position].tolist(), self._boxes_of(position)
        size, orientation = measured(photograph)
        if size is None or size == (width, height):
            return (width, height), boxes

        def has_shape(across: int, down: int) -> bool:  # but for rounding to whole pixels
            return abs(size[0] * down - size[1] * across) <= max(across + down, sum(size))

        shares = boxes / np.tile([width, height], 2)
        if self.in_shares or not len(boxes) or has_shape(width, height):
            return size, shares * np.tile(size, 2)
        if orientation in SIDEWAYS and has_shape(height, width):
            if not fit(boxes, (height, width)) or self._is_drawn_unturned:
                shares = shares[:, [1, 0, 3, 2]]
                flipped = np.tile([orientation in (6, 7), orientation in (7, 8)], 2)
                return size, corners_in_order(abs(flipped - shares)) * np.tile(size, 2)
            cause = "its EXIF orientation turns it, and the boxes fit it either way up"
        else:
            cause = "it may have been cropped, padded, stretched or turned"
        raise TrompeError(
            f"{photograph} is {size[0]}×{size[1]}, but its annotation states the size "
            f"{width}×{height}: {cause}; give the photograph as annotated, or correct the size"
        )

    @cached_property
    def _is_drawn_unturned(self) -> bool:
        """Whether the labelling tool ignored EXIF, as boxes that only fit that way would show."""
        for position, size in enumerate(self.sizes):
            if not fit(self._boxes_of(position), size[::-1]):
                shown, orientation = measured(self.image_path(position))
                if orientation in SIDEWAYS and shown == tuple(size[::-1]):
                    return True
        return False
