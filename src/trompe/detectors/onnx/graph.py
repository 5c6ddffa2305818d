"""Repairs that an ONNX file needs, in memory, before onnx2torch can read it."""

import copy
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from trompe.detectors.onnx.export import quiet_options
from trompe.errors import TrompeError, explained

_NEWEST_OPSET = 17  # that onnx2torch converts
_FOLDINGS = ["ConvBNFusion", "ConvAddFusion", "ConvMulFusion"]


def repaired(path: Path, folded: bool = True) -> ModelProto:
    """Unless `folded`, each layer keeps the weights that the file gives it."""
    model = onnx.load(path)
    operations = {node.op_type for node in model.graph.node}
    if any("NMS" in name or name == "NonMaxSuppression" for name in operations):
        raise TrompeError(
            "it has NMS inside; export it without (in Ultralytics, leave out nms=True)"
        )
    if any("Quantize" in name or name.startswith("QLinear") for name in operations):
        raise TrompeError("it is quantised, so it has no gradient; export it in float32 or float16")
    _widen_to_float32(model.graph)
    if "TopK" in operations:
        _cut_before_top_k(model.graph)
    model = _simplified(model, [] if folded else _FOLDINGS)
    _spell_out(model.graph)
    _lower_opset(model)
    return model


def with_free_batch(model: ModelProto, batch: int) -> ModelProto:
    """A copy whose reshapes keep any batch size. This is a guess, so check its answers."""
    freed = copy.deepcopy(model)
    constants = {tensor.name: tensor for tensor in freed.graph.initializer}
    for number, node in enumerate(freed.graph.node):
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if len(shape) > 1 and shape[0] == batch:
                shape[0] = 0  # ONNX's "as in the input"
                node.input[1] = f"free_batch_{number}"
                freed.graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
    return freed


def tensors_of(graph: GraphProto) -> list[TensorProto]:
    attributes = (one for node in graph.node for one in node.attribute)
    return [*graph.initializer, *(one.t for one in attributes if one.type == one.TENSOR)]


def _widen_to_float32(graph: GraphProto) -> None:
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
    for tensor in tensors_of(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _cut_before_top_k(graph: GraphProto) -> None:
    """End the graph at all the candidates: a label outside the top 300 needs a gradient too."""
    makers = {name: node for node in graph.node for name in node.output}
    maker = next(node for node in graph.node if node.op_type == "TopK")
    while maker.op_type != "Split":
        if not maker.input or maker.input[0] not in makers:
            raise TrompeError("it picks its own detections; export the raw head")
        maker = makers[maker.input[0]]
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(maker.input[0], TensorProto.FLOAT, None))
    needed, pending = set(), [maker.input[0]]
    while pending:
        if (name := pending.pop()) in makers and name not in needed:
            needed.add(name)
            pending.extend(makers[name].input)
    kept = [node for node in graph.node if needed.intersection(node.output)]
    del graph.node[:]
    graph.node.extend(kept)


def _simplified(model: ModelProto, left_out: list[str]) -> ModelProto:
    """onnxruntime's portable rewrites: nodes in order, constants and batch norms folded."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    content, unwritable = (
        model.SerializeToString(),
        f"cannot write a copy in {tempfile.gettempdir()}",
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "simplified.onnx"
        options.optimized_model_filepath = str(path)
        try:
            onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], disabled_optimizers=left_out
            )
            return onnx.load(path)
        except Exception:
            with explained(unwritable):  # onnxruntime does not say why it could not write
                path.write_bytes(content)
            raise


def _spell_out(graph: GraphProto) -> None:
    """Forms of the standard that onnx2torch does not read, as others that it does."""
    outputs = {value.name for value in graph.output}
    for node in list(graph.node):
        if node.op_type == "Reshape":
            del node.attribute[:]  # allowzero, which matters only to empty tensors
        for place, bound in ((1, -np.inf), (2, np.inf)):
            if node.op_type == "Clip" and node.input[place : place + 1] == [""]:
                node.input[place] = name = f"{node.output[0]}_bound_{place}"
                graph.initializer.append(numpy_helper.from_array(np.array(bound, np.float32), name))
        for place, name in enumerate(node.output):
            if name in outputs and len(node.output) > 1:  # it would return all of them as one
                node.output[place] = inner = f"{name}_inner"
                for other in graph.node:
                    other.input[:] = [inner if one == name else one for one in other.input]
                graph.node.append(helper.make_node("Identity", [inner], [name]))


def _lower_opset(model: ModelProto) -> None:
    """Later opsets mostly add types. The network's answer is checked against the file's anyway."""
    (standard,) = (entry for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    if standard.version > _NEWEST_OPSET:
        standard.version = _NEWEST_OPSET
        for node in model.graph.node:
            if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and node.input[1:]:
                axes = numpy_helper.to_array(constants[node.input.pop()]).tolist()
                node.attribute.append(helper.make_attribute("axes", axes))
            with suppress(onnx.defs.SchemaError):  # a newer operation
                known = onnx.defs.get_schema(node.op_type, _NEWEST_OPSET).attributes
                kept = [attribute for attribute in node.attribute if attribute.name in known]
                del node.attribute[:]
                node.attribute.extend(kept)
