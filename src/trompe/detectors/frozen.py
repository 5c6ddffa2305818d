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
        # At stride 1, the gradient is a convolution with the kernel flipped and transposed.
        mirrored = weight.unflatten(0, (conv.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        self.mirrored_padding = [
            (size - 1) * gap - pad
            for size, gap, pad in zip(conv.kernel_size, conv.dilation, padding, strict=True)
        ]
        self.can_mirror = conv.stride == (1, 1) and min(self.mirrored_padding) >= 0
        self.register_buffer("weight", _channels_last(weight))
        self.register_buffer("mirrored", _channels_last(mirrored))
        self.register_buffer("bias", None if conv.bias is None else conv.bias.detach().to(dtype))

    def forward(self, features: Tensor) -> Tensor:
        return _Convolution.apply(features, self)

    def convolve(
        self, features: Tensor, weight: Tensor, bias: Tensor | None, padding: Any
    ) -> Tensor:
        if features.is_cpu and _has_onednn(weight.dtype):
            return torch.mkldnn_convolution(
                features, weight, bias, padding, self.stride, self.dilation, self.groups
            )
        return torch.conv2d(
            features, weight, bias, self.stride, padding, self.dilation, self.groups
        )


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
        return layer.convolve(features, layer.weight, layer.bias, layer.padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer: FrozenConv = ctx.layer
        gradient = _channels_last(gradient)
        if layer.can_mirror:
            return layer.convolve(gradient, layer.mirrored, None, layer.mirrored_padding), None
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
