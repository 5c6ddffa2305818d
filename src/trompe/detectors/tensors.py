"""Between 8-bit images and tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trompe.values.images import Image


def resized_tensor(image: Tensor, size: Sequence[int]) -> Tensor:
    """[3,H,W] at another height and width, smoothly and with a gradient."""
    if image.shape[1:] == tuple(size):
        return image
    return functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def as_tensor(image: Image, device: torch.device) -> Tensor:
    """[H,W,3] → [3,H,W], still 8-bit and with the channels last in memory."""
    return torch.tensor(np.ascontiguousarray(image), device=device).permute(2, 0, 1)


def as_image(tensor: Tensor) -> Image:
    bands = [rows.round().to(torch.uint8) for rows in tensor.detach().permute(1, 2, 0).split(1024)]
    return torch.cat(bands).contiguous().cpu().numpy()
