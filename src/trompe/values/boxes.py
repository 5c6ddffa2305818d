"""Box geometry in NumPy. Boxes are (x1, y1, x2, y2) unless a name says otherwise."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

Box = tuple[float, float, float, float]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_TINY = 1e-12


def as_array(boxes: Any) -> Floats:
    return np.asarray(boxes, dtype=np.float64).reshape(-1, 4)


def as_box(values: Any) -> Box:
    x1, y1, x2, y2 = (float(value) for value in values)
    return x1, y1, x2, y2


def areas(boxes: Floats) -> Floats:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _intersection_and_union(a: Any, b: Any) -> tuple[Any, Any]:
    """On arrays and tensors alike."""
    width = a[..., 2].clip(max=b[..., 2]) - a[..., 0].clip(min=b[..., 0])
    height = a[..., 3].clip(max=b[..., 3]) - a[..., 1].clip(min=b[..., 1])
    intersection = width.clip(min=0) * height.clip(min=0)
    return intersection, (areas(a) + areas(b) - intersection).clip(min=_TINY)


def stand_for(objects: Any, reports: Any, best_other_fit: Any) -> Any:
    """[objects, reports]: the report covers the object or lies within it, and its IoU with no other
    object is higher. On arrays and tensors alike, so that a loss aims at what a verdict asks.
    """
    intersection, union = _intersection_and_union(objects[:, None], reports[None])
    smaller = areas(objects)[:, None].clip(max=areas(reports)[None])
    return (intersection > smaller / 2) & (intersection / union > best_other_fit - 1e-6)


def iou(first: Any, second: Any) -> Floats:
    """[N,4] and [M,4] → [N,M]."""
    return paired_iou(as_array(first)[:, None], as_array(second)[None])


def paired_iou(first: Any, second: Any) -> Any:
    """Element by element, over all but the last axis."""
    intersection, union = _intersection_and_union(first, second)
    return intersection / union


def giou(first: Any, second: Any) -> Floats:
    """Generalised IoU, [N,4] and [M,4] → [N,M]."""
    a, b = as_array(first)[:, None], as_array(second)[None]
    intersection, union = _intersection_and_union(a, b)
    width = np.maximum(a[..., 2], b[..., 2]) - np.minimum(a[..., 0], b[..., 0])
    height = np.maximum(a[..., 3], b[..., 3]) - np.minimum(a[..., 1], b[..., 1])
    hull = np.maximum(width * height, _TINY)
    return intersection / union - (hull - union) / hull


def to_centres(boxes: Floats) -> Floats:
    """Corners → (cx, cy, w, h)."""
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], axis=1)


def to_corners(centres: Any) -> Any:
    """(cx, cy, w, h) → (x1, y1, x2, y2), on the last axis. On arrays and tensors alike."""
    middle, half = centres[..., :2], centres[..., 2:] / 2
    return array_namespace(centres).concat([middle - half, middle + half], axis=-1)


def normalised(boxes: Any, width: float, height: float) -> Floats:
    """Pixel corners → (cx, cy, w, h) as shares of the image."""
    return to_centres(as_array(boxes) / np.array([width, height, width, height]))


def count_matches(allowed: Bools) -> int:
    """The size of the largest one-to-one matching among the allowed (row, column) pairs."""
    if allowed.size == 0:
        return 0
    if allowed.sum(0).max() <= 1 or allowed.sum(1).max() <= 1:
        return int(min(allowed.any(0).sum(), allowed.any(1).sum()))
    from scipy.optimize import linear_sum_assignment

    return int(allowed[linear_sum_assignment(allowed, maximize=True)].sum())
