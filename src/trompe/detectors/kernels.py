"""Faster CPU kernels for ordinary inference. A model keeps its layers and its precision."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trompe.detectors.hardware import keep_freed_memory

Kernels = Callable[[], AbstractContextManager[Any]]


class _OneDnn(TorchFunctionMode):
    """torch's own choice for convolutions and linear layers takes up to twice as long."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7 and not isinstance(args[4], str):
            features, weight, bias, stride, padding, *rest = args
            features = features.contiguous(memory_format=torch.channels_last)
            return torch.mkldnn_convolution(features, weight, bias, padding, stride, *rest)
        if function is functional.linear and len(args) == 3 and args[0].numel():
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


def quickest_kernels(probe: Callable[[], Tensor], plain: Tensor) -> Kernels:
    """oneDNN's if `probe` gives its `plain` answer with them, to within rounding."""
    if plain.is_cpu and torch.backends.mkldnn.is_available():
        with suppress(RuntimeError, TypeError), _OneDnn():  # some models insist on a layout
            if (probe() - plain).norm() <= 1e-5 * plain.norm():
                keep_freed_memory()
                return _OneDnn
    return nullcontext
