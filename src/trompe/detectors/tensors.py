"""Between images, numbers and tensors, in ways that suit any device.

Off the CPU, the gradients of torch's own resizing and sampling add up in no fixed order, or are
missing. Products and indexing repeat everywhere, but would slow a CPU down.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trompe.values.images import Image


def sent(values: Any, device: torch.device, dtype: torch.dtype | None = torch.float32) -> Tensor:
    """Without waiting for the device to finish its work, where that is safe."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking="mps" not in str(device))


def resized_tensor(
    image: Tensor, size: Sequence[int], mode: str = "bilinear", antialias: bool = True
) -> Tensor:
    """[C,H,W] at another height and width, with a gradient."""
    if image.shape[1:] == tuple(size):
        return image
    if image.is_cpu:
        return functional.interpolate(image[None], size, mode=mode, antialias=antialias).squeeze(0)
    down, across = (
        _resizing(old, new, mode, antialias, image.device)
        for old, new in zip(image.shape[1:], size, strict=True)
    )
    return down @ image @ across.T


@lru_cache(maxsize=32)
def _resizing(old: int, new: int, mode: str, antialias: bool, device: torch.device) -> Tensor:
    """[new,old]."""
    return sent(resized_tensor(torch.eye(old)[None], (new, old), mode, antialias)[0], device)


def sampled(image: Tensor, grid: Tensor) -> Tensor:
    """[C,h,w]: the image at places [h,w,2], from −1 to 1 across and down. It is 0 outside."""
    if image.is_cpu:
        return functional.grid_sample(image[None], grid[None], align_corners=False).squeeze(0)
    size = sent(image.shape[:0:-1], image.device)
    places, total = ((grid + 1) * size - 1) / 2, image.new_zeros(())
    for corner in product((0, 1), repeat=2):
        near = places.floor() + sent(corner, image.device)
        shares = (1 - (places - near).abs()) * (near >= 0) * (near < size)
        columns, rows = (near % size).long().unbind(-1)
        total = total + image[:, rows, columns] * shares.prod(-1)
    return total


def as_tensor(image: Image, device: torch.device) -> Tensor:
    """[H,W,3] → [3,H,W], still 8-bit and with the channels last in memory."""
    return sent(np.array(image, order="C"), device, None).permute(2, 0, 1)


def in_8_bits(tensor: Tensor) -> Tensor:
    """In bands, so that no float copy of a large photograph is made."""
    bands = tensor.detach().permute(1, 2, 0).split(1024)
    return torch.cat([rows.round().to(torch.uint8) for rows in bands]).permute(2, 0, 1)


def as_image(tensor: Tensor) -> Image:
    whole = tensor if tensor.dtype == torch.uint8 else in_8_bits(tensor)
    return whole.permute(1, 2, 0).contiguous().cpu().numpy()
