"""The images within ε of a clean one."""

import torch
from torch import Tensor

from trompe.detectors.surrogate import as_image, as_tensor
from trompe.images import Image

_ROWS = 1024  # at a time, so that no float copy of a large photograph's bounds is made


class Ball:
    """`position` is a float image [3,H,W] that never leaves the ball, or 0 to 255."""

    def __init__(
        self, image: Image, eps: int, device: torch.device, channels_last: bool = True
    ) -> None:
        clean = as_tensor(image, device)
        clean = clean if channels_last else clean.contiguous()
        self.position = clean.float()
        # Bounds in 8 bits: four times less to hold for a large photograph.
        self._lowest = clean.clamp(min=eps) - eps
        self._highest = clean.clamp(max=255 - eps) + eps

    def move(self, direction: Tensor, length: float) -> None:
        wholes = self.position, direction, self._lowest, self._highest
        for position, way, lowest, highest in zip(
            *(w.split(_ROWS, 1) for w in wholes), strict=True
        ):
            position.add_(way, alpha=length).clamp_(lowest.float(), highest.float())

    def image(self) -> Image:
        return as_image(self.position)
