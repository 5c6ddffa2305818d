"""The training images as whole layouts: labelled boxes, in shares of the image."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from trompe.values.boxes import Floats, Ints
from trompe.values.labels import Labels


@dataclass(frozen=True, eq=False)
class Layouts:
    """In order of image id. Layout i owns the boxes from `starts[i]` to `starts[i + 1]`."""

    labels: Labels
    image_ids: Ints  # [layouts]
    image_names: NDArray[np.str_]  # [layouts]
    starts: Ints  # [layouts + 1]
    label_ids: NDArray[np.int32]  # [boxes]
    stored_centres: NDArray[np.float32]  # [boxes, 4]

    def __len__(self) -> int:
        return len(self.image_ids)

    @cached_property
    def sizes(self) -> Ints:
        """The number of boxes in each layout."""
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Ints:
        """The layout of each box."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def centres(self, boxes: Ints) -> Floats:
        return self.stored_centres.take(boxes, axis=0).astype(np.float64)

    def with_label(self, label: str) -> Ints:
        """The boxes of one label, in order."""
        return np.flatnonzero(self.label_ids == self.labels.position(label))

    def boxes_of(self, layouts: Ints) -> tuple[Ints, Ints]:
        """The boxes of these layouts in a row, and where each layout begins in that row."""
        sizes = self.sizes[layouts]
        begins = np.cumsum(sizes) - sizes
        return np.repeat(self.starts[layouts] - begins, sizes) + np.arange(sizes.sum()), begins

    def shared_with(self, other: "Layouts") -> int:
        """How many annotated images are in both."""
        return len(self._identities() & other._identities())

    def _identities(self) -> set[tuple[str, float]]:
        # Unrelated datasets reuse ids and names such as 000001, so the boxes must agree too.
        sums = np.bincount(self.owners, self.stored_centres.sum(axis=1), minlength=len(self))
        rows = zip(self.image_names.tolist(), sums.round(2).tolist(), strict=True)
        return {(PurePath(name).stem, total) for name, total in rows if total}
