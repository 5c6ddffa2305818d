"""Writing trained weights back into the graph that they came from."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from trompe.detectors.network import Network, Trainee
from trompe.detectors.onnx.graph import tensors_of
from trompe.storage.digests import bytes_digest

T = TypeVar("T")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def trainee(network: Network, source: Path) -> Trainee:
    """Conversion loses the tensors' names, so they are found again by their values. One that
    cannot be told from another stays as it is.
    """
    file, layers = onnx.load(source), dict(network.model.named_parameters())
    floats = (tensor for tensor in tensors_of(file.graph) if tensor.data_type in _FLOATS)
    stored = _by_values((numpy_helper.to_array(tensor), tensor) for tensor in floats)
    names = _by_values((weight.detach().cpu().numpy(), name) for name, weight in layers.items())
    homes = {name: stored[values] for values, name in names.items() if values in stored}

    def save(path: Path) -> None:
        for name, tensor in homes.items():
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            values = layers[name].detach().cpu().numpy().astype(kind).reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        path.write_bytes(file.SerializeToString())

    return Trainee(network, {name: layers[name] for name in homes}, save)


def _by_values(pairs: Iterable[tuple[Any, T]]) -> dict[str, T]:
    alike = defaultdict(list)
    for values, owner in pairs:
        alike[bytes_digest(values.astype(np.float32).tobytes())].append(owner)
    return {values: owners[0] for values, owners in alike.items() if len(owners) == 1}
