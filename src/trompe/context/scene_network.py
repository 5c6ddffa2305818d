"""The scene model's network, which answers one question: what is in this box, given the others?

`logits` runs on NumPy arrays and on tensors alike, so training and use share every line, and use
needs no torch.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trompe.values.boxes import Ints

Singles = NDArray[np.float32]

ABSENT = -2  # in place of a label: there is no object here
UNKNOWN = -1  # there is an object, but its label is not told
MOST_OBJECTS = 40  # that the network sees at once
_NEIGHBOURS = 6  # those whose boxes it sees; of the rest it sees how many have each label
_SMALLEST_SIDE = 0.002
_BOX_FEATURES, _PAIR_FEATURES = 16, 16


class Questions(NamedTuple):
    """Boxes are corners, in shares of the image."""

    box: Singles  # [questions, 4]
    aspect: Singles  # [questions]: the log of the image's width over its height
    other_boxes: Singles  # [questions, others, 4]
    other_labels: Ints  # [questions, others]


class Inputs(NamedTuple):
    box: Any  # [questions, features]
    counts: Any  # [questions, 1 + labels]
    pairs: Any  # [questions, neighbours, features]
    neighbours: Any  # [questions, neighbours]: 0 for an unknown label, and then the labels
    shares: Any  # [questions, neighbours, 1]: each neighbour's say; 0 where there is none


def weight_shapes(labels: int, width: int) -> dict[str, tuple[int, ...]]:
    pair = width // 3
    return {
        "pair": (_PAIR_FEATURES, pair),
        "neighbour": (1 + labels, pair),
        "relation": (pair, pair),
        "box": (_BOX_FEATURES, width),
        "counts": (1 + labels, width),
        "relations": (pair, width),
        "nearest": (pair, width),
        "first": (width, width),
        "first_bias": (width,),
        "second": (width, width),
        "second_bias": (width,),
        "label": (width, labels),
        "label_bias": (labels,),
    }


def logits(
    weights: Mapping[str, Any],
    seen: Inputs,
    relu: Callable[[Any], Any] = lambda values: np.maximum(values, 0),
    rows: Callable[[Any, Any], Any] = lambda at, table: table[at],
) -> Any:
    """[questions, labels]. The defaults are NumPy's."""
    flat = seen.pairs.reshape(-1, _PAIR_FEATURES)
    pairs = relu(flat @ weights["pair"] + rows(seen.neighbours.reshape(-1), weights["neighbour"]))
    relations = relu(pairs @ weights["relation"]).reshape(*seen.neighbours.shape, -1) * seen.shares
    state = relu(
        seen.box @ weights["box"]
        + seen.counts @ weights["counts"]
        + relations.sum(1) @ weights["relations"]
        + relations[:, 0] @ weights["nearest"]
    )
    inner = relu(state @ weights["first"] + weights["first_bias"])
    state = state + relu(inner @ weights["second"] + weights["second_bias"])
    return state @ weights["label"] + weights["label_bias"]


def inputs(asked: Questions, labels: int) -> Inputs:
    """The features, each of about unit size."""
    present = asked.other_labels != ABSENT
    own = _Boxes.of(asked.box[:, None])
    apart = sum(abs(asked.other_boxes[..., at] - asked.box[:, None, at]) for at in range(4))
    nearest = np.argsort(np.where(present, apart, np.inf), axis=1, kind="stable")[:, :_NEIGHBOURS]
    each = np.arange(len(present))[:, None]
    near, shares = _Boxes.of(asked.other_boxes[each, nearest]), present[each, nearest]

    cells = (each * (1 + labels) + 1 + asked.other_labels)[present]
    counts = np.bincount(cells, minlength=len(present) * (1 + labels)).astype(np.float32)
    company = present.sum(axis=1, keepdims=True, dtype=np.float32)
    return Inputs(
        _box_features(own, asked.aspect[:, None], company)[:, 0],
        np.log2(1 + counts).reshape(-1, 1 + labels),
        _pair_features(own, near),
        1 + np.maximum(asked.other_labels[each, nearest], UNKNOWN),
        (shares / np.sqrt(company.clip(1, _NEIGHBOURS)))[..., None],
    )


class _Boxes(NamedTuple):
    left: Singles
    top: Singles
    right: Singles
    bottom: Singles
    width: Singles
    height: Singles

    @classmethod
    def of(cls, corners: Singles) -> "_Boxes":
        left, top, right, bottom = np.ascontiguousarray(np.moveaxis(corners, -1, 0))
        width, height = (np.maximum(side, _SMALLEST_SIDE) for side in (right - left, bottom - top))
        return cls(left, top, right, bottom, width, height)


def _box_features(box: _Boxes, aspect: Singles, company: Singles) -> Singles:
    edges = box.left, box.top, 1 - box.right, 1 - box.bottom
    features = (
        np.log(box.width) + 1.5,
        np.log(box.height) + 1.5,
        2 * (np.log(box.width / box.height) + aspect),
        3 * box.width - 1,
        3 * box.height - 1,
        *(4 * edge - 1 for edge in edges),
        *(np.exp(-40 * edge) for edge in edges),  # whether the frame cuts it off
        2 * aspect,
        np.log1p(company) - 1,
        np.ones_like(aspect),
    )
    return np.stack(features, axis=-1)


def _pair_features(own: _Boxes, other: _Boxes) -> Singles:
    across = np.minimum(own.right, other.right) - np.maximum(own.left, other.left)
    down = np.minimum(own.bottom, other.bottom) - np.maximum(own.top, other.top)
    shared = np.maximum(across, 0) * np.maximum(down, 0)
    own_area, other_area = own.width * own.height, other.width * other.height
    widths, heights = own.width + other.width, own.height + other.height
    wider, taller = np.log(own.width / other.width), np.log(own.height / other.height)
    features = (
        wider,
        taller,
        abs(wider - taller),
        np.log(other.width) + 1.5,
        np.log(other.height) + 1.5,
        2 * np.log(other.width / other.height),
        3 * shared / own_area,
        3 * shared / other_area,
        4 * shared / (own_area + other_area - shared),
        np.arcsinh(2 * abs(own.left + own.right - other.left - other.right) / widths),
        np.arcsinh(4 * (own.top - other.top) / heights),
        np.arcsinh(4 * (own.bottom - other.bottom) / heights),
        np.arcsinh(4 * across / widths),
        np.arcsinh(4 * down / heights),
        4 * other.top - 1,
        3 - 4 * other.bottom,
    )
    return np.stack(features, axis=-1)
