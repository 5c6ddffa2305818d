"""From an ONNX graph to a torch module."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx2torch
import torch
from onnx import GraphProto, ModelProto, helper, numpy_helper, shape_inference
from torch import Tensor, fx
from torch.nn import functional

from trompe.detectors.onnx.rewriting import Step, rewritten
from trompe.errors import TrompeError

Operation = Callable[[Tensor], Tensor]
_GRIDS = (b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners")
_ROUNDINGS: dict[bytes, Operation] = {
    b"floor": torch.floor,
    b"ceil": torch.ceil,
    b"round_prefer_floor": lambda places: (places - 0.5).ceil(),
    b"round_prefer_ceil": lambda places: (places + 0.5).floor(),
}


def converted(graph: ModelProto) -> fx.GraphModule:
    graph = shape_inference.infer_shapes(graph)  # a copy, with the shapes that stand-ins would hide
    own_layers = _with_stand_ins(graph.graph)
    try:
        with torch.random.fork_rng([]):  # its new layers draw weights from the caller's generator
            model: fx.GraphModule = onnx2torch.convert(graph, attach_onnx_mapping=True).eval()
    except NotImplementedError as error:
        raise TrompeError(f"it has an operation that onnx2torch lacks: {error}") from error
    for name, layer in list(model.named_modules()):
        mapping: Any = getattr(layer, "onnx_mapping", None)
        if mapping and mapping.outputs[0] in own_layers:
            model.set_submodule(name, Step(own_layers[mapping.outputs[0]]))
    return rewritten(model)


def _with_stand_ins(graph: GraphProto) -> dict[str, Operation]:
    """Put an Identity for each step that onnx2torch lacks, and return the steps by their output.

    Its registry of converters belongs to the whole process, so we add nothing to it.
    """
    steps: dict[str, Operation] = {}
    nodes, constants = [], {one.name: one for one in graph.initializer}
    for node in graph.node:
        given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        is_same = given.get("auto_pad", b"").startswith(b"SAME")
        if node.op_type == "Resize" and node.input[2:]:
            for key, name in zip(("scales", "sizes"), node.input[2:], strict=False):
                if name in constants and list(constants[name].dims) == [4]:
                    given[key] = numpy_helper.to_array(constants[name]).tolist()
        if step := _own_operation(node.op_type, given):
            steps[node.output[0]] = step
            nodes.append(helper.make_node("Identity", node.input[:1], node.output))
            continue
        if is_same and node.op_type in ("Conv", "MaxPool"):
            if "kernel_shape" not in given:
                given["kernel_shape"] = constants[node.input[1]].dims[2:]
            padded, fill = f"{node.output[0]}_padded", 0 if node.op_type == "Conv" else -torch.inf
            steps[padded] = partial(_padded, given=given, fill=fill)
            nodes.append(helper.make_node("Identity", node.input[:1], [padded]))
            node.input[0] = padded
            next(one for one in node.attribute if one.name == "auto_pad").s = b"VALID"
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return steps


def _own_operation(kind: str, given: dict[str, Any]) -> Operation | None:
    if kind == "SpaceToDepth":
        return partial(_space_to_depth, block=given["blocksize"])
    if kind == "DepthToSpace" and given.get("mode", b"DCR") == b"DCR":
        return partial(_depth_to_space, block=given["blocksize"])
    if kind == "Gelu":
        return partial(functional.gelu, approximate=given.get("approximate", b"none").decode())
    if kind == "Resize" and given.keys() & {"scales", "sizes"}:
        mode, rounding = (
            given.get("mode", b"nearest"),
            given.get("nearest_mode", b"round_prefer_floor"),
        )
        grid = given.get("coordinate_transformation_mode", b"half_pixel")
        # onnx2torch reads every other grid as torch's own, with only a warning.
        if grid in _GRIDS and mode == b"nearest" and (grid, rounding) != (b"asymmetric", b"floor"):
            return partial(_resized, given=given, grid=grid, rounding=rounding)
        if mode == b"linear" and grid == b"asymmetric":
            return partial(_resized, given=given, grid=grid, rounding=None)
    pads = given.get("pads", [0] * 4)
    is_uneven = given.get("auto_pad", b"").startswith(b"SAME") or pads[:2] != pads[2:]
    if kind == "AveragePool" and is_uneven and len(given["kernel_shape"]) == 2:
        return partial(_average_pool, given=given)
    return functional.mish if kind == "Mish" else None


def _space_to_depth(pixels: Tensor, block: int) -> Tensor:
    """YOLO's first layer, as onnxruntime rewrites it."""
    blocks = pixels.unflatten(3, (-1, block)).unflatten(2, (-1, block))
    return blocks.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


def _depth_to_space(features: Tensor, block: int) -> Tensor:
    blocks = features.unflatten(1, (block, block, -1)).permute(0, 3, 4, 1, 5, 2)
    return blocks.flatten(4, 5).flatten(2, 3)


def _padded(features: Tensor, given: dict[str, Any], fill: float) -> Tensor:
    """As a node's `pads` say, or its `auto_pad`, which depends on the size of the input."""
    mode, sides = given.get("auto_pad", b"NOTSET"), []
    for axis, size in reversed(list(enumerate(features.shape[2:]))):
        if mode == b"NOTSET":
            sides += given["pads"][axis::2]
            continue
        stride, gap = (given[k][axis] if k in given else 1 for k in ("strides", "dilations"))
        reach = (given["kernel_shape"][axis] - 1) * gap + 1
        total = max((size - 1) // stride * stride + reach - size, 0)
        before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        sides += [before, total - before]
    return functional.pad(features, sides, value=fill)


def _resized(
    features: Tensor, given: dict[str, Any], grid: bytes, rounding: bytes | None
) -> Tensor:
    """To the nearest by this rounding, or without one, linearly."""
    for axis in (2, 3):
        old = features.shape[axis]
        new = given["sizes"][axis] if "sizes" in given else int(old * given["scales"][axis])
        scale = new / old if "sizes" in given else given["scales"][axis]
        if grid == b"align_corners":
            scale = max(new - 1, 1) / max(old - 1, 1)
        middle = 0.5 if grid.endswith(b"half_pixel") else 0
        places = (torch.arange(new, device=features.device) + middle) / scale - middle
        taken = _ROUNDINGS[rounding or b"floor"](places).clamp(0, old - 1).long()
        near = features.index_select(axis, taken)
        if not rounding:
            far = features.index_select(axis, (taken + 1).clamp(max=old - 1))
            near = near.lerp(far, (places - taken).to(near.dtype).view(-1, *[1] * (3 - axis)))
        features = near
    return features


def _average_pool(features: Tensor, given: dict[str, Any]) -> Tensor:
    window = given["kernel_shape"], given.get("strides", 1), 0, bool(given.get("ceil_mode"))
    inside = _padded(torch.ones_like(features[:1, :1]), given, given.get("count_include_pad", 0))
    means = functional.avg_pool2d(_padded(features, given, 0), *window)
    return means / functional.avg_pool2d(inside, *window)
