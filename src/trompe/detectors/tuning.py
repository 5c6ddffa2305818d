"""Making a private copy of a model fast at one job: the gradient of its input."""

import copy
from collections.abc import Callable, Container

import torch
from torch import Tensor, nn

from trompe.detectors.frozen import FrozenConv, FrozenLinear
from trompe.detectors.hardware import Hardware, keep_freed_memory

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


def freeze(model: nn.Module, hardware: Hardware, exact: Container[str] = ()) -> nn.Module:
    """Swap in frozen layers, in place. Those named in `exact` stay in float32."""
    keep_freed_memory()
    model.to(hardware.device).eval().requires_grad_(False)
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        dtype = torch.float32 if name in exact else hardware.dtype
        if type(layer) is nn.Conv2d:
            if layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
                model.set_submodule(name, FrozenConv(layer, dtype))
        elif type(layer) is nn.Linear and hardware.device.type == "cpu":
            model.set_submodule(name, FrozenLinear(layer, dtype))
    return model
