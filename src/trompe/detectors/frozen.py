"""Layers with fixed weights, which give the gradient of their input and nothing else.

On a CPU they call oneDNN directly: torch's own choice of kernel for linear layers and 1×1
convolutions is up to twice as slow.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class FrozenConv(nn.Module):
    weight: Tensor
    mirrored: Tensor
    bias: Tensor | None

    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.stride, self.dilation, self.groups = conv.stride, conv.dilation, conv.groups
        padding: Any = conv.padding  # numbers: `freeze` leaves out "same" and "valid"
        self.padding = padding
        weight = conv.weight.detach().to(dtype)
        # The gradient is a convolution too, with the kernel flipped and transposed. With a stride,
        # it has one set of output channels for each position within the stride.
        self.is_strided = conv.stride != (1, 1)
        kernel = _by_phase(weight, conv.stride) if self.is_strided else weight
        mirrored = kernel.unflatten(0, (conv.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        self.mirrored_padding = [
            (size - 1) * gap - pad * (not self.is_strided)
            for size, gap, pad in zip(kernel.shape[2:], conv.dilation, padding, strict=True)
        ]
        plain = conv.groups == 1 and conv.dilation == (1, 1) and weight.is_cpu
        self.can_mirror = plain if self.is_strided else min(self.mirrored_padding) >= 0
        self.register_buffer("weight", _channels_last(weight))
        self.register_buffer("mirrored", _channels_last(mirrored))
        self.register_buffer("bias", None if conv.bias is None else conv.bias.detach().to(dtype))

    def forward(self, features: Tensor) -> Tensor:
        return _Convolution.apply(features, self)

    def convolve(
        self, features: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, stride: Any
    ) -> Tensor:
        if features.is_cpu and _has_onednn(weight.dtype):
            return torch.mkldnn_convolution(
                features, weight, bias, padding, stride, self.dilation, self.groups
            )
        return torch.conv2d(features, weight, bias, stride, padding, self.dilation, self.groups)

    def interleaved(self, phases: Tensor, shape: torch.Size) -> Tensor:
        """The gradient of an input of this shape, from its values at each place in the stride."""
        batch, channels, height, width = shape
        rows, columns = phases.shape[2:]
        (down, across), (top, left) = self.stride, self.padding
        used = [
            min(size, step) for size, step in zip(self.weight.shape[2:], self.stride, strict=True)
        ]
        cells = max(rows, -(-(top + height) // down)), max(columns, -(-(left + width) // across))
        whole = phases.new_zeros(batch, cells[0], down, cells[1], across, channels)
        values = phases.unflatten(1, (*used, channels)).permute(0, 4, 1, 5, 2, 3)
        whole[:, :rows, : used[0], :columns, : used[1]] = values
        padded = whole.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return padded[:, :, top : top + height, left : left + width]


def _by_phase(weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """[out, in, k, k] → [out, positions × in, ⌈k/stride⌉, ⌈k/stride⌉]."""
    down, across = (min(size, step) for size, step in zip(weight.shape[2:], stride, strict=True))
    padded = functional.pad(weight, (0, -weight.shape[3] % across, 0, -weight.shape[2] % down))
    split = padded.unflatten(3, (-1, across)).unflatten(2, (-1, down))
    return split.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


class FrozenLinear(nn.Module):
    """A linear layer as a 1×1 convolution over a column of tokens."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        conv = nn.Conv2d(linear.in_features, linear.out_features, 1, device="meta")
        conv.weight = nn.Parameter(linear.weight.detach()[:, :, None, None])
        conv.bias = linear.bias
        self.conv = FrozenConv(conv, dtype)
        self.weight, self.bias = linear.weight, linear.bias  # some models read these themselves

    def forward(self, tokens: Tensor) -> Tensor:
        if not tokens.numel():
            return functional.linear(tokens, self.weight, self.bias)
        column = tokens.reshape(1, -1, 1, tokens.shape[-1]).permute(0, 3, 1, 2)
        return self.conv(column).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, layer: FrozenConv) -> Tensor:
        ctx.layer, ctx.shape = layer, features.shape
        features = _channels_last(features.to(layer.weight.dtype))
        return layer.convolve(features, layer.weight, layer.bias, layer.padding, layer.stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer: FrozenConv = ctx.layer
        gradient = _channels_last(gradient)
        if layer.can_mirror:
            found = layer.convolve(gradient, layer.mirrored, None, layer.mirrored_padding, (1, 1))
            return layer.interleaved(found, ctx.shape) if layer.is_strided else found, None
        if layer.groups > 1 and gradient.is_cpu:  # oneDNN has no quick bfloat16 kernel for these
            gradient = gradient.float()
        weight = layer.weight.to(gradient.dtype)
        shaped = torch.empty(
            ctx.shape,
            dtype=gradient.dtype,
            device=gradient.device,
            memory_format=torch.channels_last,
        )
        geometry = layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups
        wanted = (True, False, False)
        backward = torch.ops.aten.convolution_backward
        return backward(gradient, shaped, weight, None, *geometry, wanted)[0], None


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


_ONEDNN = torch.backends.mkldnn.is_available()
_ONEDNN_BFLOAT16 = _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _has_onednn(dtype: torch.dtype) -> bool:
    return bool(_ONEDNN if dtype == torch.float32 else _ONEDNN_BFLOAT16)
