"""A private copy of a model, made quick at one job: the gradient of its input."""

import copy
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trompe.detectors.hardware import Hardware
from trompe.detectors.kernels import convolve, input_gradient

Probe = Callable[[nn.Module], Tensor]


def private_copy(model: nn.Module, device: torch.device) -> nn.Module:
    """For inference, so that nothing we do reaches the model that a user handed in."""
    return copy.deepcopy(model).to(device).float().eval().requires_grad_(False)


def with_norms_folded(model: nn.Module, probe: Probe) -> nn.Module:
    """A copy with each batch norm merged into the convolution before it.

    `probe` runs a model on a small input. It shows which layers follow each other, and whether
    folding changed the answer, as it does where a convolution also feeds something else.
    """
    folded = copy.deepcopy(model)
    latest: list[tuple[nn.Module, Tensor]] = []
    pairs: dict[str, nn.Module] = {}

    def remember(conv: nn.Module, _: object, output: Tensor) -> None:
        latest[:] = [(conv, output)]

    def pairing(name: str) -> Callable[[nn.Module, tuple[Tensor, ...]], None]:
        def pair(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if latest and latest[0][1] is inputs[0]:
                pairs[name] = latest[0][0]

        return pair

    hooks = []
    for name, module in folded.named_modules():
        if isinstance(module, nn.Conv2d):
            hooks.append(module.register_forward_hook(remember))
        elif type(module).__name__.endswith("BatchNorm2d"):
            hooks.append(module.register_forward_pre_hook(pairing(name)))
    with torch.no_grad():
        before = probe(folded)
        for hook in hooks:
            hook.remove()
        for name, conv in pairs.items():
            _fold(conv, folded.get_submodule(name))  # type: ignore[arg-type]
            folded.set_submodule(name, nn.Identity())
        unchanged = (probe(folded) - before).norm() <= 1e-3 * before.norm()
    return folded if unchanged else copy.deepcopy(model)


def _fold(conv: nn.Conv2d, norm: nn.Module) -> None:
    # Read off the layer's own answers, as libraries' frozen norms differ in their details.
    zeros = conv.weight.new_zeros(1, conv.out_channels, 1, 1)
    shift = norm(zeros).flatten()
    scale = (norm(zeros + 1024).flatten() - shift) / 1024
    bias = shift if conv.bias is None else shift + conv.bias * scale
    conv.weight = nn.Parameter(conv.weight * scale[:, None, None, None], requires_grad=False)
    conv.bias = nn.Parameter(bias, requires_grad=False)


def freeze(model: nn.Module, hardware: Hardware, head: Container[str] = ()) -> nn.Module:
    """Swap in frozen layers, in place. Those of the `head` stay in float32."""
    model.to(hardware.device).eval().requires_grad_(False)
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        dtype = torch.float32 if name in head else hardware.dtype
        if type(layer) is nn.Conv2d:
            if layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                model.set_submodule(name, FrozenConv(layer, dtype))
        elif type(layer) is nn.Linear and hardware.device.type == "cpu":
            model.set_submodule(name, FrozenLinear(layer, dtype))
    return model


class FrozenConv(nn.Module):
    """Gives the gradient of its input and nothing else."""

    weight: Tensor
    mirrored: Tensor
    bias: Tensor | None

    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        padding: Any = conv.padding  # numbers: `freeze` leaves out "same" and "valid"
        self.stride, self.padding, self.groups = conv.stride, padding, conv.groups
        self.geometry = conv.stride, padding, conv.dilation, conv.groups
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
        return convolve(features, layer.weight, layer.bias, *layer.geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer: FrozenConv = ctx.layer
        gradient = _channels_last(gradient)
        if layer.can_mirror:
            geometry = (1, 1), layer.mirrored_padding, *layer.geometry[2:]
            found = convolve(gradient, layer.mirrored, None, *geometry)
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
        return input_gradient(gradient, shaped, weight, *layer.geometry), None


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)
