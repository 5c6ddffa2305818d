"""Every private or undocumented call into torch, each with a plain path for a torch without it.

On a CPU, torch's own choice of kernel for linear layers and 1×1 convolutions takes up to twice as
long as oneDNN's.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Kernels = Callable[[], AbstractContextManager[Any]]
_CHANGED = (AttributeError, RuntimeError, TypeError)  # a call is gone, or takes other arguments


def cpu_has_bfloat16() -> bool:
    with suppress(*_CHANGED):
        return torch.cpu._is_avx512_bf16_supported()
    return False


@cache
def _has_onednn(dtype: torch.dtype) -> bool:
    with suppress(*_CHANGED):
        if dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported():
            one = torch.ones(1, 1, 1, 1, dtype=dtype, device="cpu")
            return bool(torch.mkldnn_convolution(one, one, None, (0, 0), (1, 1), (1, 1), 1) == 1)
    return False


def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
) -> Tensor:
    """Takes all seven arguments of `torch.conv2d`."""
    if features.is_cpu and _has_onednn(weight.dtype):
        return torch.mkldnn_convolution(features, weight, bias, padding, stride, *rest)
    return functional.conv2d(features, weight, bias, stride, padding, *rest)


def input_gradient(gradient: Tensor, features: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    """Of a convolution. Only the shape and layout of `features` matter."""
    stride, padding, dilation, groups = geometry
    with suppress(*_CHANGED):
        settings = stride, padding, dilation, False, (0, 0), groups, (True, False, False)
        return torch.ops.aten.convolution_backward(gradient, features, weight, None, *settings)[0]
    with torch.enable_grad():
        outputs = functional.conv2d(features.zero_().requires_grad_(), weight, None, *geometry)
    return torch.autograd.grad(outputs, features, gradient)[0]


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7 and not isinstance(args[4], str):
            return convolve(args[0].contiguous(memory_format=torch.channels_last), *args[1:])
        if function is functional.linear and len(args) == 3 and args[0].numel():
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


def quickest_kernels(probe: Callable[[], Tensor], plain: Tensor) -> Kernels:
    """For ordinary inference: oneDNN's, if `probe` gives its `plain` answer with them."""
    if plain.is_cpu and _has_onednn(torch.float32):
        with suppress(*_CHANGED), _OneDnn():  # some models also insist on a layout
            if (probe() - plain).norm() <= 1e-5 * plain.norm():
                return _OneDnn
    return nullcontext
