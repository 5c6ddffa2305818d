"""Other gradients than the true one, for the same answers.

A network's true gradient passes only through the units that are on just now, so it says how to
exploit those very units. Counting the ones that are nearly on too, it says what the label looks
like, and other networks agree with that.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trompe.detectors.surrogate import Surrogate

# These bend at zero whatever the size of their input, so the width of the bend is ours to choose.
_KINKED = {torch.relu, torch.relu_, functional.relu, functional.leaky_relu, functional.leaky_relu_}
_CURVED = {functional.silu, functional.gelu, functional.mish, functional.hardswish}


class _SoftSlope(torch.autograd.Function):
    """An activation with the slope of softplus."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, activate: Callable[[], Tensor], gain: Any) -> Tensor:
        ctx.save_for_backward((features * gain).sigmoid_())
        if (result := activate()) is features:
            ctx.mark_dirty(features)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


class _Softened(TorchFunctionMode):
    def __init__(self, sharpness: float | None) -> None:
        super().__init__()
        self.sharpness = sharpness

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.scaled_dot_product_attention and len(args) > 2:
            args = (args[0].detach(), args[1].detach(), *args[2:])
        elif self.sharpness and (function in _KINKED or function in _CURVED) and _is_map(args):
            gain = self.sharpness / _spread(args[0]) if function in _KINKED else self.sharpness
            return _SoftSlope.apply(args[0], lambda: function(*args, **kwargs or {}), gain)
        return function(*args, **kwargs or {})


def _is_map(args: tuple[Tensor, ...]) -> bool:
    return bool(args) and args[0].ndim == 4 and args[0].requires_grad


def _spread(features: Tensor) -> Tensor:
    """The standard deviation for each of a batch, so that its images do not affect each other."""
    sample = features.detach()[:, :, ::3, ::3].permute(0, 2, 3, 1).flatten(1).float()
    return (sample.std(1, correction=0) + 1e-6).to(features.dtype)[:, None, None, None]


def softened(surrogate: Surrogate, sharpness: float | None) -> AbstractContextManager[Any]:
    """For a forward pass. The activations of feature maps get the slope sigmoid(`sharpness`·x),
    if one is given. No gradient flows through where a transformer looks: that part is wrong one
    step later.
    """
    return _Softened(sharpness) if sharpness or surrogate.network.has_attention else nullcontext()
