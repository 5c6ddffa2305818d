"""The images within ε of a clean one."""

import torch
from torch import Tensor

from trompe.detectors.surrogate import as_image, as_tensor
from trompe.images import Image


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
        self.position.add_(direction, alpha=length)
        torch.maximum(self.position, self._lowest, out=self.position)
        torch.minimum(self.position, self._highest, out=self.position)

    def rounded(self) -> Tensor:
        """What would be saved now, ready to take a gradient."""
        return self.position.round().requires_grad_()

    def image(self) -> Image:
        return as_image(self.position)
