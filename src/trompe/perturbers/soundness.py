"""Whether a surrogate's gradient is there and leads anywhere, as a bad one looks robust."""

from typing import NamedTuple

import torch
from torch import Tensor

from trompe.detectors.backbone import Features
from trompe.detectors.frame import Frame
from trompe.detectors.surrogate import Surrogate
from trompe.detectors.tensors import as_tensor
from trompe.errors import TrompeError, explained
from trompe.perturbers.descent import gradients
from trompe.values.images import Image, coffee, shrunk

MISLEADING = "a step along its gradient does next to nothing of what that foretells"
_LEAST_KEPT = 0.003  # of the foretold rise: convolutions keep 0.1 or more, attention less


class Gradient(NamedTuple):
    size: float  # on average
    leads: bool


@torch.enable_grad()
def check_gradient(surrogate: Surrogate, image: Image | None = None) -> Gradient:
    """Of its best scores. Raises if there is none."""
    network = surrogate.network
    pixels = as_tensor(shrunk(coffee(), 320) if image is None else image, surrogate.device).float()

    def measured(pixels: Tensor) -> Tensor:
        seen = surrogate.filtered(pixels)
        frame = network.frame(*seen.shape[1:])
        if image is None and network.takes_any_size:
            frame = Frame.stretched(seen.shape[1], seen.shape[2], (256, 320))  # quicker
        canvas = surrogate.canvas(seen, frame)
        if isinstance(network, Features):
            return network.features(canvas).square().mean()
        (candidates,) = network(canvas)
        best = candidates.best_scores().topk(min(5, len(candidates.boxes))).indices
        return candidates.log_odds(best).amax(1).sum()

    with explained(f"{surrogate.detector.name} cannot be a surrogate"):
        loss = measured(pixels.requires_grad_())
        (gradient,) = gradients([loss], [pixels], "it")
        if not gradient.any():
            raise TrompeError("its gradient is zero everywhere")
        with torch.no_grad():
            # Upwards, as on the way down another candidate would soon take the lead.
            rise = measured((pixels + gradient.sign()).clamp(0, 255)) - loss
    return Gradient(float(gradient.abs().mean()), bool(rise > _LEAST_KEPT * gradient.abs().sum()))
