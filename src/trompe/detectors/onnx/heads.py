"""Decoding each family's outputs, for both onnxruntime's and torch's.

A decoder refuses outputs that its family cannot have given, so the wrong family is an error.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from trompe.detectors.network import corners

Size = tuple[int, int]
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_DISTANCE_BINS = 8


class Decoded(NamedTuple):
    boxes: Tensor  # [B,N,4], corners on the canvas
    chances: Tensor  # [B,N,C]
    objectness: Tensor | None = None  # [B,N]


class WrongFamily(Exception):
    pass


def yolox(outputs: Sequence[Tensor], canvas: Size) -> Decoded:
    rows = _single(outputs)
    cells, strides = _grid(canvas, rows.shape[1], rows.device)
    boxes = rows[..., :4]
    if boxes[..., :2].detach().mean() < 4:  # offsets within a cell: the export did not decode them
        boxes = torch.cat([boxes[..., :2] + cells, boxes[..., 2:].exp()], -1) * strides
    return Decoded(corners(boxes), rows[..., 5:], rows[..., 4])


def yolov5(outputs: Sequence[Tensor], canvas: Size) -> Decoded:
    rows = _single(outputs[:1])  # older exports add their three raw maps
    _grid(canvas, rows.shape[1] / 3, rows.device)
    return Decoded(corners(rows[..., :4]), rows[..., 5:], rows[..., 4])


def yolov8(outputs: Sequence[Tensor], canvas: Size) -> Decoded:
    rows = _single(outputs).transpose(1, 2)
    _grid(canvas, rows.shape[1], rows.device)
    return Decoded(corners(rows[..., :4]), rows[..., 4:])


def end_to_end(outputs: Sequence[Tensor], canvas: Size) -> Decoded:
    """Of the graph cut before it picks its top 300."""
    rows = _single(outputs)
    _grid(canvas, rows.shape[1], rows.device)
    return Decoded(rows[..., :4], rows[..., 4:])


def nanodet(outputs: Sequence[Tensor], canvas: Size) -> Decoded:
    width = 4 * _DISTANCE_BINS
    if any(output.ndim != 3 for output in outputs) or len(outputs) not in (1, 6, 8):
        raise WrongFamily
    if len(outputs) == 1:
        chances, bins = outputs[0][..., :-width], outputs[0][..., -width:]
        if bins.detach()[..., :-1].min() >= 0:  # these are chances too, so it is another family
            raise WrongFamily
    else:
        # Within a level the class map comes first, whichever way the levels are listed.
        ordered = sorted(outputs, key=lambda output: -output.shape[1])
        chances, bins = torch.cat(ordered[0::2], 1), torch.cat(ordered[1::2], 1)
    if bins.shape[2] != width:
        raise WrongFamily
    cells, strides = _grid(canvas, chances.shape[1], chances.device)
    centres = cells + (0 if is_nanodet_plus(chances.shape[1], canvas) else 0.5)
    lengths = torch.arange(_DISTANCE_BINS, dtype=bins.dtype, device=bins.device)
    # Bins first in memory: a softmax over a short last axis is several times slower.
    weights = bins.unflatten(2, (4, _DISTANCE_BINS)).permute(0, 3, 2, 1).softmax(1)
    distances = (weights * lengths[:, None, None]).sum(1).transpose(1, 2)
    boxes = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1) * strides
    return Decoded(boxes, chances)


def is_nanodet_plus(rows: int, canvas: Size) -> bool:
    return rows == _cell_count(canvas, (8, 16, 32, 64))


def _single(outputs: Sequence[Tensor]) -> Tensor:
    if len(outputs) != 1 or outputs[0].ndim != 3 or min(outputs[0].shape[1:]) < 5:
        raise WrongFamily
    return outputs[0]


def _cell_count(canvas: Size, strides: Sequence[int]) -> int:
    return sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # or a table cached in that mode would break a later gradient
def _grid(canvas: Size, rows: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each row's cell (x, y) [N,2] and stride [N,1]."""
    strides = next((s for s in _STRIDES if _cell_count(canvas, s) == rows), None)
    if strides is None:
        raise WrongFamily
    levels = []
    for stride in strides:
        ys, xs = (torch.arange(math.ceil(side / stride)) for side in canvas)
        levels.append(torch.cartesian_prod(ys, xs, torch.tensor([stride])))
    table = torch.cat(levels).to(device, torch.float32)
    return table[:, [1, 0]], table[:, 2:]
