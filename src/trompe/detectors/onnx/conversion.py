"""From an ONNX graph to a torch module that is quick to differentiate."""

import copy
from typing import Any

import onnx2torch
import torch
from onnx import ModelProto
from onnx2torch.node_converters.concat import OnnxConcat
from torch import Tensor, fx, nn
from torch.nn import functional


def converted(graph: ModelProto) -> fx.GraphModule:
    # A layer that onnx2torch lacks takes an Identity's place: its registry is the whole process's.
    graph, own_layers = copy.deepcopy(graph), {}
    for node in graph.graph.node:
        if node.op_type == "SpaceToDepth":
            own_layers[node.output[0]] = _SpaceToDepth(node.attribute.pop().i)
            node.op_type = "Identity"
    with torch.random.fork_rng([]):  # its new layers draw weights from the caller's generator
        model: fx.GraphModule = onnx2torch.convert(graph, attach_onnx_mapping=True).eval()
    for name, layer in list(model.named_modules()):
        mapping: Any = getattr(layer, "onnx_mapping", None)
        if mapping and mapping.outputs[0] in own_layers:
            model.set_submodule(name, own_layers[mapping.outputs[0]])
    _fuse_silu(model)
    _join_densely(model)
    model.graph.eliminate_dead_code()
    model.recompile()
    return model


class _SpaceToDepth(nn.Module):
    """YOLO's first layer, as onnxruntime rewrites it."""

    def __init__(self, block: int) -> None:
        super().__init__()
        self.block = block

    def forward(self, pixels: Tensor) -> Tensor:
        blocks = pixels.unflatten(3, (-1, self.block)).unflatten(2, (-1, self.block))
        return blocks.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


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
