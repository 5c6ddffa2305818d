"""Rewrites of a converted graph that give the same answers sooner."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onnx2torch.node_converters.concat import OnnxConcat
from torch import Tensor, fx, nn
from torch.nn import functional

from trompe.detectors.tensors import sent

# Layers of onnx2torch that read their arguments as numbers: all but the first, and all.
_TAKE_NUMBERS = "Reshape Slice Split Resize Pad Expand Tile Squeeze Unsqueeze ReduceSum".split()
_MAKE_TENSORS = ("ConstantOfShape", "Range")


class Step(nn.Module):
    def __init__(self, operation: Callable[..., Tensor]) -> None:
        super().__init__()
        self.operation = operation

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.operation(*inputs)


def rewritten(model: fx.GraphModule) -> fx.GraphModule:
    _keep_shapes_on_cpu(model)
    _fuse_silu(model)
    _join_densely(model)
    model.graph.eliminate_dead_code()
    model.recompile()
    return model


def _is(model: fx.GraphModule, node: object, *kinds: str) -> bool:
    return type(_layer(model, node)).__name__.removeprefix("Onnx").startswith(kinds)


def _constant(model: fx.GraphModule, node: fx.Node) -> Tensor:
    return model.get_buffer(str(node.target))


def _keep_shapes_on_cpu(model: fx.GraphModule) -> None:
    """onnx2torch holds them in tensors, and on a GPU each look at one would wait for all work."""
    graph, on_cpu = model.graph, set[fx.Node]()
    pixels = next(iter(graph.nodes))
    for node in list(graph.nodes):
        inputs = node.all_input_nodes
        if _is(model, node, "Shape"):
            model.set_submodule(
                node.target, Step(partial(_shape, model.get_submodule(node.target)))
            )
            on_cpu.add(node)
            continue
        read = inputs[1:] if _is(model, node, *_TAKE_NUMBERS) else []
        if _is(model, node, *_MAKE_TENSORS):
            read = inputs
        elif on_cpu & {*inputs} and all(one in on_cpu or one.op == "get_attr" for one in inputs):
            on_cpu.add(node)
            read = inputs
        for one in inputs:
            with graph.inserting_before(node):
                if one in read and one.op == "get_attr":
                    name = f"{one.name}_on_cpu"
                    model.add_module(name, Step(partial(torch.as_tensor, _constant(model, one))))
                    node.replace_input_with(one, graph.call_module(name))
                elif one not in read and one in on_cpu:
                    node.replace_input_with(one, graph.call_function(_beside, (one, pixels)))


def _shape(layer: nn.Module, features: Tensor) -> Tensor:
    return layer(torch.empty(()).expand(features.shape))


def _beside(values: Tensor, pixels: Tensor) -> Tensor:
    return sent(values, pixels.device, None)


def _layer(model: fx.GraphModule, node: object) -> nn.Module | None:
    if isinstance(node, fx.Node) and node.op == "call_module":
        return model.get_submodule(str(node.target))
    return None


def _fuse_silu(model: fx.GraphModule) -> None:
    """x · sigmoid(x), as exports spell it, into one operation."""
    for node in list(model.graph.nodes):
        if getattr(_layer(model, node), "math_op_function", None) is torch.mul:
            for value, gate in (node.args, node.args[::-1]):
                if isinstance(_layer(model, gate), nn.Sigmoid) and gate.args[0] is value:
                    with model.graph.inserting_after(node):
                        node.replace_all_uses_with(
                            model.graph.call_function(functional.silu, (value,))
                        )


def _join_densely(model: fx.GraphModule) -> None:
    for node in model.graph.nodes:
        layer = _layer(model, node)
        if isinstance(layer, OnnxConcat) and layer.axis == 1:
            node.op, node.target = "call_function", _joined


def _joined(*parts: Tensor) -> Tensor:
    return _Join.apply(*parts) if parts[0].ndim == 4 else torch.cat(parts, 1)


class _Join(torch.autograd.Function):
    """torch hands each part a slice of the gradient, on which the next step is slow."""

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.sizes = [part.shape[1] for part in parts]
        return torch.cat(parts, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        parts = gradient.split(ctx.sizes, 1)
        return tuple(part.contiguous(memory_format=torch.channels_last) for part in parts)


def last_convolutions(model: fx.GraphModule) -> set[str]:
    """Those that give scores and boxes, which bfloat16 would round too coarsely.

    A convolution with one output channel only sums distance bins, so it counts as part of them.
    """
    last, before_another = set(), set()
    for node in reversed(model.graph.nodes):
        layer = _layer(model, node)
        is_convolution = isinstance(layer, nn.Conv2d)
        if is_convolution and node not in before_another:
            last.add(str(node.target))
        if node in before_another or (isinstance(layer, nn.Conv2d) and layer.out_channels > 1):
            before_another.update(node.all_input_nodes)
    return last
