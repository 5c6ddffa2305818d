"""What every descent needs: the ball to stay in, and gradients that are really there."""

from collections.abc import Callable, Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from trompe.detectors.tensors import as_image, as_tensor
from trompe.errors import TrompeError
from trompe.values.images import Image
from trompe.values.plan import Plan

_ROWS = 1024  # at a time, so that no float copy of a large photograph's bounds is made
ExtraLoss = Callable[[Tensor, Plan, Generator], Tensor]  # of an image [3,H,W], 0 to 255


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


def gradients(losses: Sequence[Tensor], images: Sequence[Tensor], source: str) -> list[Tensor]:
    total = torch.stack(list(losses)).sum()
    found = torch.autograd.grad(total, images, allow_unused=True) if total.requires_grad else [None]
    checked = [gradient for gradient in found if gradient is not None]
    if len(checked) < len(images):
        raise TrompeError(f"{source} gives no gradient: something in it detaches from the image")
    if not torch.stack([gradient.sum() for gradient in checked]).isfinite().all():
        raise TrompeError(f"{source} gives a gradient that is not finite")
    return checked


def extra_gradient(penalty: Tensor, image: Tensor) -> Tensor:
    """An extra loss that is satisfied is a plain zero, which does not depend on the image."""
    if penalty == 0:
        return torch.zeros_like(image)
    return gradients([penalty], [image], "the extra loss")[0]
