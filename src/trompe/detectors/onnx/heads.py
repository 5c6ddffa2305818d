"""Decoding each family's outputs, for both onnxruntime's and torch's.

A decoder refuses outputs that its family cannot have given, so the wrong family is an error.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from trompe.values.boxes import to_corners

Array = Any  # NumPy's in inference, and torch's in a surrogate
Size = tuple[int, int]
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_BINS = range(4, 18)  # reg_max + 1


class Decoded(NamedTuple):
    boxes: Array  # [B,N,4], corners on the canvas
    chances: Array  # [B,N,C]
    objectness: Array | None = None  # [B,N]


class WrongFamily(Exception):
    pass


def yolox(outputs: Sequence[Array], canvas: Size) -> Decoded:
    boxes, objectness, chances = _columns(_single(outputs), 4, 1)
    cells, strides = _grid(canvas, boxes.shape[1], boxes)
    xp = array_namespace(boxes)
    are_offsets = boxes[..., :2].mean() < 4  # within a cell: the export did not decode them
    sizes = xp.exp(xp.where(are_offsets, boxes[..., 2:], 0))
    decoded = xp.concat([boxes[..., :2] + cells, sizes], axis=-1) * strides
    return Decoded(to_corners(xp.where(are_offsets, decoded, boxes)), chances, objectness[..., 0])


def yolov5(outputs: Sequence[Array], canvas: Size) -> Decoded:
    boxes, objectness, chances = _columns(_single(outputs[:1]), 4, 1)  # older ones add raw maps
    _cells(canvas, boxes.shape[1] / 3)
    return Decoded(to_corners(boxes), chances, objectness[..., 0])


def yolov8(outputs: Sequence[Array], canvas: Size) -> Decoded:
    boxes, chances = _columns(_single(outputs).mT, 4)
    _cells(canvas, boxes.shape[1])
    return Decoded(to_corners(boxes), chances)


def end_to_end(outputs: Sequence[Array], canvas: Size) -> Decoded:
    """Of the graph cut before it picks its top 300."""
    boxes, chances = _columns(_single(outputs), 4)
    _cells(canvas, boxes.shape[1])
    return Decoded(boxes, chances)


def distances(outputs: Sequence[Array], canvas: Size, bins: int, cell_offset: float) -> Decoded:
    """NanoDet's and PicoDet's: each side is a softmax over distances from a point in the cell."""
    if len(outputs) == 1:
        chances, logits = _single(outputs)[..., : -4 * bins], outputs[0][..., -4 * bins :]
    else:
        chances, logits = _joined_levels(outputs)
    if logits.shape[2] != 4 * bins:
        raise WrongFamily
    cells, strides = _grid(canvas, chances.shape[1], chances)
    centres = cells + cell_offset
    xp = array_namespace(logits)
    lengths = xp.arange(bins, dtype=logits.dtype, device=device(logits))
    # Bins first in memory: a softmax over a short last axis is several times slower.
    by_bin = xp.permute_dims(logits.reshape(len(logits), -1, 4, bins), (0, 3, 2, 1))
    by_bin = by_bin.reshape(len(logits), -1).reshape(by_bin.shape)
    weights = xp.exp(by_bin - xp.max(by_bin, axis=1, keepdims=True))
    sides = ((weights * lengths[:, None, None]).sum(1) / weights.sum(1)).mT
    boxes = xp.concat([centres - sides[..., :2], centres + sides[..., 2:]], axis=-1) * strides
    return Decoded(boxes, chances)


def distance_bins(outputs: Sequence[Array], classes: int | None, sigmoid: bool) -> int:
    """How many a side has. In a single output, they begin where the chances end."""
    if len(outputs) > 1:
        widths = [_joined_levels(outputs)[1].shape[2]]
    else:
        columns = np.nan_to_num(_single(outputs)[0].T)
        is_chance = ((columns >= -1e-3) & (columns <= 1.001)).all(1)
        varying = is_chance & (columns.max(1) > columns.min(1))
        after = len(columns) - int(is_chance.cumprod(0).sum())
        widths = [
            width
            for width in (len(columns) - (classes or 0), 32, 4 * math.ceil(after / 4))
            if 0 < width < len(columns)
            and (sigmoid or width >= after)
            and not varying[-width:][:4].all()
            and not is_chance[-width:-1].all()
        ]
    for width in widths:
        if width % 4 == 0 and width // 4 in _BINS:
            return width // 4
    raise WrongFamily


def has_four_levels(outputs: Sequence[Array], canvas: Size) -> bool:
    rows = outputs[0] if len(outputs) == 1 else _joined_levels(outputs)[0]
    return rows.shape[1] == _cell_count(canvas, (8, 16, 32, 64))


def _joined_levels(outputs: Sequence[Array]) -> tuple[Array, Array]:
    """Within a level the class map comes first, whichever way the levels are listed."""
    if any(output.ndim != 3 for output in outputs) or len(outputs) % 2:
        raise WrongFamily
    ordered = sorted(outputs, key=lambda output: -output.shape[1])
    pairs = list(zip(ordered[0::2], ordered[1::2], strict=True))
    widths = {(one.shape[2], other.shape[2]) for one, other in pairs}
    if len(widths) > 1 or any(one.shape[:2] != other.shape[:2] for one, other in pairs):
        raise WrongFamily
    xp = array_namespace(*outputs)
    return xp.concat(ordered[0::2], axis=1), xp.concat(ordered[1::2], axis=1)


def _single(outputs: Sequence[Array]) -> Array:
    if len(outputs) != 1 or outputs[0].ndim != 3 or min(outputs[0].shape[1:]) < 5:
        raise WrongFamily
    return outputs[0]


def _columns(rows: Array, *widths: int) -> Sequence[Array]:
    """These, and the rest. For each slice's gradient, torch would fill all the rows with zeros."""
    if isinstance(rows, np.ndarray):
        return np.split(rows, np.cumsum(widths), -1)
    return rows.split([*widths, rows.shape[-1] - sum(widths)], -1)


def _cell_count(canvas: Size, strides: Sequence[int]) -> int:
    return sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)


def _grid(canvas: Size, rows: float, like: Array) -> tuple[Array, Array]:
    """Each row's cell (x, y) [N,2] and stride [N,1]."""
    table = constant(_cells(canvas, rows), like)
    return table[:, :2], table[:, 2:]


@lru_cache(maxsize=64)
def _cells(canvas: Size, rows: float) -> Array:
    strides = next((s for s in _STRIDES if _cell_count(canvas, s) == rows), None)
    if strides is None:
        raise WrongFamily
    levels = []
    for stride in strides:
        ys, xs = np.indices([math.ceil(side / stride) for side in canvas]).reshape(2, -1)
        levels.append(np.c_[xs, ys, np.full_like(xs, stride)])
    return np.concatenate(levels).astype(np.float32)


def constant(values: Any, like: Array) -> Array:
    if isinstance(like, np.ndarray):
        return np.asarray(values, np.float32)
    from trompe.detectors.tensors import sent  # inference imports no torch

    return sent(values, like.device)
