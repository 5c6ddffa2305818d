"""Repairs that an ONNX file needs, in memory, before onnx2torch can read it."""

from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper, version_converter

_NEWEST_OPSET = 17  # that onnx2torch converts


def repaired(model: ModelProto) -> ModelProto:
    _sort_nodes(model.graph)
    _widen_to_float32(model.graph)
    return model


def _sort_nodes(graph: GraphProto) -> None:
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: [makers[name] for name in node.input if name in makers]
        for index, node in enumerate(nodes)
    }
    ordered = [nodes[index] for index in TopologicalSorter(needs).static_order()]
    del graph.node[:]
    graph.node.extend(ordered)


def _widen_to_float32(graph: GraphProto) -> None:
    tensors = list(graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                tensors.append(attribute.t)
            elif node.op_type == "Cast" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
