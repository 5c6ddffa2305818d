"""The training images as whole layouts: labelled boxes, in shares of the image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trompe.storage.digests import generator
from trompe.values.boxes import Floats, Ints, iou, to_corners
from trompe.values.labels import Labels

LAYOUT_IOU = 0.5
# Of held-out annotations. Detectors miss the oddest objects, so about half as many of theirs are.
FLAGGED_SHARE = 0.1
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 40, 300  # layouts behind each pass mark
_LARGEST_COMPARED = 20  # past this, more objects hardly bring more matches


class Closest(NamedTuple):
    layout: int | None
    matched: int
    overlap: float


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

    def most_matched(self, label_ids: Ints, corners: Floats) -> int:
        """The most of these objects that one layout matches one to one."""
        return round(self._best(label_ids, corners, np.sign).overlap)

    def closest(self, label_ids: Ints, corners: Floats, without: int | None = None) -> Closest:
        """The layout whose one-to-one matches with these objects have the highest sum of IoUs."""
        return self._best(label_ids, corners, np.positive, without)

    def share_as_far(self, overlap: float, size: int) -> float:
        """The p-value of a scene of this size: the share of the layouts that, each held out in
        turn, find no closer one among the rest than the scene did.
        """
        size = min(size, _LARGEST_COMPARED)
        if size not in self._held_out:
            self._held_out[size] = np.array(list(self._held_out_overlaps(size)))
        overlaps = self._held_out[size]
        return float(1 + (overlaps <= overlap + 1e-6).sum()) / (1 + len(overlaps))

    @cached_property
    def _held_out(self) -> dict[int, Floats]:
        return {}

    def _held_out_overlaps(self, size: int) -> Iterator[float]:
        """Of layouts of that size; failing those, of larger ones cut down, and then of smaller."""
        filled = generator(0, "held-out layouts").permutation(np.flatnonzero(self.sizes))
        sizes = self.sizes[filled]
        distances = np.where(sizes >= size, sizes - size, sizes.max() + size - sizes)
        enough = min(max((sizes >= size).sum(), _FEWEST_HELD_OUT), _MOST_HELD_OUT)
        for layout in filled[np.argsort(distances, kind="stable")[:enough]].tolist():
            boxes = np.arange(self.starts[layout], self.starts[layout + 1])[:size]
            label_ids = self.label_ids[boxes].astype(np.int64)
            yield self.closest(label_ids, to_corners(self.centres(boxes)), layout).overlap

    def _best(
        self, label_ids: Ints, corners: Floats, worth: np.ufunc, without: int | None = None
    ) -> Closest:
        """`worth` turns the IoU of a match into what it counts for."""
        bounds = self._upper_bounds(label_ids, corners, worth)
        if without is not None:
            bounds[without] = 0
        best = Closest(None, 0, 0.0)
        while bounds[layout := int(bounds.argmax())] > best.overlap + 1e-9:
            bounds[layout] = 0
            boxes = np.arange(self.starts[layout], self.starts[layout + 1])
            ious = iou(corners, to_corners(self.centres(boxes)))
            matching = (ious > LAYOUT_IOU) & (label_ids[:, None] == self.label_ids[boxes])
            gains = _best_matching(worth(ious) * matching)
            if gains.sum() > best.overlap:
                best = Closest(layout, int((gains > 0).sum()), float(gains.sum()))
        return best

    def _upper_bounds(self, label_ids: Ints, corners: Floats, worth: np.ufunc) -> Floats:
        """For each layout: its worth if every object may have its favourite box, or the reverse."""
        order, keys, centres = self._by_label_and_width
        by_objects, of_boxes = np.zeros(len(self)), np.zeros(len(order))
        for label_id, corner in zip(label_ids, corners, strict=True):
            # At an IoU over a half, each box holds the other's centre and is over half as wide.
            left, top, right, bottom = corner
            widths = np.clip([(right - left) * 0.499, (right - left) * 2.001], 0, [2.9, 3.1])
            first, last = np.searchsorted(keys, 4 * label_id + widths)
            x, y = centres[:2, first:last]
            near = first + np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
            ious = iou(corner, to_corners(centres[:, near].T))[0]
            boxes, gains = order[near[ious > LAYOUT_IOU]], worth(ious[ious > LAYOUT_IOU])
            favourites = np.zeros(len(self))
            np.maximum.at(favourites, self.owners[boxes], gains)
            by_objects += favourites
            of_boxes[boxes] = np.maximum(of_boxes[boxes], gains)
        met = np.flatnonzero(of_boxes > 0)
        return np.minimum(by_objects, np.bincount(self.owners[met], of_boxes[met], len(self)))

    @cached_property
    def _by_label_and_width(self) -> tuple[Ints, Floats, Floats]:
        """The boxes in that order, their keys, and their centres as [4, boxes]."""
        keys = 4.0 * self.label_ids + self.stored_centres[:, 2].clip(0, 3)
        order = np.argsort(keys)
        return order, keys[order], np.ascontiguousarray(self.centres(order).T)

    def shared_with(self, other: "Layouts") -> int:
        """How many annotated images are in both."""
        return len(self._identities() & other._identities())

    def _identities(self) -> set[tuple[str, float]]:
        # Unrelated datasets reuse ids and names such as 000001, so the boxes must agree too.
        sums = np.bincount(self.owners, self.stored_centres.sum(axis=1), minlength=len(self))
        rows = zip(self.image_names.tolist(), sums.round(2).tolist(), strict=True)
        return {(PurePath(name).stem, total) for name, total in rows if total}


def _best_matching(gains: Floats) -> Floats:
    """The gains of the one-to-one matching of rows and columns that has the highest sum."""
    if max((gains > 0).sum(axis=0).max(), (gains > 0).sum(axis=1).max()) <= 1:
        return gains.max(axis=1)
    from scipy.optimize import linear_sum_assignment

    return gains[linear_sum_assignment(gains, maximize=True)]
