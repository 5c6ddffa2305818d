"""What every descent needs: the ball to stay in, and gradients that are really there."""

from collections.abc import Callable, Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from trompe.detectors.backbone import Features
from trompe.detectors.frame import Frame
from trompe.detectors.surrogate import Surrogate, as_image, as_tensor
from trompe.errors import TrompeError, explained
from trompe.values.images import Image, coffee, shrunk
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
    if not all(gradient.sum().isfinite() for gradient in checked):
        raise TrompeError(f"{source} gives a gradient that is not finite")
    return checked


def extra_gradient(penalty: Tensor, image: Tensor) -> Tensor:
    """An extra loss that is satisfied is a plain zero, which does not depend on the image."""
    if penalty == 0:
        return torch.zeros_like(image)
    return gradients([penalty], [image], "the extra loss")[0]


def torch_generator(rng: Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


@torch.enable_grad()
def check_gradient(surrogate: Surrogate, image: Image | None = None) -> float:
    """The mean size of the gradient of its best scores. None at all would pass for robustness."""
    network = surrogate.network
    pixels = as_tensor(shrunk(coffee(), 320) if image is None else image, surrogate.device)
    pixels = pixels.float().requires_grad_()
    frame = network.frame(*pixels.shape[1:])
    if image is None and network.takes_any_size:
        frame = Frame.stretched(pixels.shape[1], pixels.shape[2], (256, 320))  # quicker
    with explained(f"{surrogate.detector.name} cannot be a surrogate"):
        canvas = surrogate.canvas(pixels, frame)
        if isinstance(network, Features):
            loss = network.features(canvas).square().mean()
        else:
            (candidates,) = network(canvas)
            best = candidates.best_scores().topk(min(5, len(candidates.boxes))).indices
            loss = candidates.log_odds(best).amax(1).sum()
        (gradient,) = gradients([loss], [pixels], "it")
        if not gradient.any():
            raise TrompeError("its gradient is zero everywhere")
    return float(gradient.abs().mean())
