"""ONNX files made for a test: from constants, or from a real export with other conventions."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
make = onnx.helper


def constants(**values):
    return [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in values.items()]


def floats(name, shape=None):
    return make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def saved(path, nodes, outputs, shape, weights=(), opset=13):
    graph = make.make_graph(
        nodes, "made", [floats("images", shape)], [*map(floats, outputs)], weights
    )
    opsets = [make.make_opsetid("", opset)]
    onnx.save(make.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def constant_graph(path, *outputs, shape=(1, 3, 64, 64), name="output"):
    """The outputs have a gradient, of zero."""
    values = {f"value{number}": np.float32(output) for number, output in enumerate(outputs)}
    names = [f"{name}{number}" for number in range(len(values))]
    nodes = [
        make.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
        make.make_node("Sub", ["mean", "mean"], ["zero"]),
        *(make.make_node("Add", [v, "zero"], [n]) for v, n in zip(values, names, strict=True)),
    ]
    return saved(path, nodes, names, shape, constants(**values))


def wanting(source, path, native, wanted):
    """The network of `source`, behind nodes that take `wanted` pixels to its `native` ones.

    Each is (channels, mean, std).
    """
    model = onnx.load(source)
    feed = model.graph.input[0]
    for node in model.graph.node:
        node.input[:] = ["native" if name == feed.name else name for name in node.input]
    levels = [np.float32(np.broadcast_to(v, 3))[:, None, None] for v in (*wanted[1:], *native[1:])]
    order = np.arange(3) if native[0] == wanted[0] else np.arange(3)[::-1]
    names = ("its_mean", "its_std", "old_mean", "old_std")
    model.graph.initializer.extend(constants(order=order, **dict(zip(names, levels, strict=True))))
    nodes = [
        make.make_node("Cast", [feed.name], ["wide"], to=onnx.TensorProto.FLOAT),
        make.make_node("Mul", ["wide", "its_std"], ["spread"]),
        make.make_node("Add", ["spread", "its_mean"], ["grey"]),
        make.make_node("Gather", ["grey", "order"], ["ordered"], axis=1),
        make.make_node("Sub", ["ordered", "old_mean"], ["centred"]),
        make.make_node("Div", ["centred", "old_std"], ["scaled"]),
        make.make_node("Cast", ["scaled"], ["native"], to=feed.type.tensor_type.elem_type),
    ]
    for place, node in enumerate(nodes):
        model.graph.node.insert(place, node)
    onnx.save(model, path)
    return path


def in_one_output(source, path, from_corners):
    """A NanoDet's six outputs as one. `from_corners` has it measure as NanoDet-Plus does."""
    model = onnx.load(source)
    names = [output.name for output in model.graph.output]
    # Half of each bin's weight moves down for the left and top, and up for the right and bottom.
    moves = np.float32([(np.eye(8) + np.eye(8, k=k)) / 2 for k in (-1, -1, 1, 1)])
    moves[:2, 0, 0] = moves[2:, 7, 7] = 1
    weights = constants(moves=moves, sides=[1, -1, 4, 1, 8], flat=[1, -1, 32])
    model.graph.initializer.extend(weights)
    model.graph.node.extend(
        [
            make.make_node("Concat", names[:3], ["chances"], axis=1),
            make.make_node("Concat", names[3:], ["from_middles"], axis=1),
            make.make_node("Reshape", ["from_middles", "sides"], ["by_side"]),
            make.make_node("Softmax", ["by_side"], ["shares"], axis=4),
            make.make_node("MatMul", ["shares", "moves"], ["moved"]),
            make.make_node("Log", ["moved"], ["logits"]),
            make.make_node("Reshape", ["logits", "flat"], ["from_corners"]),
            make.make_node(
                "Concat",
                ["chances", "from_corners" if from_corners else "from_middles"],
                ["all"],
                axis=2,
            ),
        ]
    )
    del model.graph.output[:]
    model.graph.output.append(floats("all"))
    onnx.save(model, path)
    return path
