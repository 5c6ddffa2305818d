"""The user's own file, running in onnxruntime."""

import ast
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from trompe.detectors.weights import names_in_order
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import require_file

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise spin, and take the cores that torch needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


class Session:
    def __init__(self, path: Path, device: torch.device) -> None:
        require_file(path)
        self.path = path
        providers: list[object] = ["CPUExecutionProvider"]
        if (
            device.type == "cuda"
            and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        ):
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
        with explained(f"{path} is not an ONNX model that onnxruntime can run"):
            self._session = onnxruntime.InferenceSession(path, quiet_options(), providers)
        inputs = self._session.get_inputs()
        self._input = inputs[0]
        shape = [side if isinstance(side, int) and side > 0 else None for side in self._input.shape]
        if (
            len(inputs) > 1
            or len(shape) != 4
            or shape[1] not in (3, None)
            or self._input.type not in _INPUT_TYPES
        ):
            found = ", ".join(f"{item.type} {item.shape}" for item in inputs)
            raise TrompeError(f"{path} takes {found}; export it with one float input, [N,3,H,W]")
        self.batch, _, self.height, self.width = shape
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """The outputs for one image, [1,3,H,W]."""
        batch = pixels.expand(self.batch or 1, -1, -1, -1).numpy()
        feed = {self._input.name: np.ascontiguousarray(batch, _INPUT_TYPES[self._input.type])}
        outputs = [torch.from_numpy(output).float() for output in self._session.run(None, feed)]
        return [
            output[:1] if output.ndim and len(output) == self.batch else output
            for output in outputs
        ]

    @property
    def names(self) -> list[str] | None:
        if "names" not in self.metadata:
            return None
        with explained(f"cannot read the labels in {self.path}; give them with labels=FILE"):
            return names_in_order(ast.literal_eval(self.metadata["names"]))

    @property
    def from_ultralytics(self) -> bool:
        return self.metadata.get("author") == "Ultralytics"

    def digest(self) -> str:
        weights = self.path.with_name(f"{self.path.name}.data")  # as torch.onnx.export splits them
        if not weights.is_file():
            return file_digest(self.path)
        return digest(file_digest(self.path), file_digest(weights))
