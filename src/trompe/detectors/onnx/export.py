"""The user's own file, running in onnxruntime, and whether it is of the family that they named."""

import ast
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from trompe.detectors.frame import Frame, centred_by_axis
from trompe.detectors.onnx.families import FAMILIES, YOLO26, YOLOV8, Family
from trompe.detectors.onnx.heads import Size, WrongFamily, is_nanodet_plus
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


class Export:
    def __init__(self, path: Path, family: Family, size: int | None, device: torch.device) -> None:
        require_file(path)
        self.path, self.family = path, family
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
        recorded = ast.literal_eval(self.metadata.get("imgsz", str([family.size] * 2)))
        height, width = (size, size) if size else recorded
        self.canvas = canvas = self.height or height, self.width or width
        if size and canvas != (size, size):
            raise TrompeError(f"{path} takes only {canvas[1]}×{canvas[0]}; leave out size=")
        with explained(f"{path} fails on an image of {canvas[1]}×{canvas[0]}"):
            outputs = self(family.normalised(self.test_canvas()))
        self.class_count = _class_count(self, family, outputs, canvas)
        self.gives_detections = self.class_count is None
        self._stretches = family.name == "nanodet" and is_nanodet_plus(outputs[0].shape[1], canvas)

    def test_canvas(self, count: int = 1) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        blotches = torch.rand(count, 3, 24, 24, generator=generator) * 255
        return torch.nn.functional.interpolate(blotches, self.canvas, mode="bilinear").round()

    def frame(self, height: int, width: int) -> Frame:
        if self._stretches:
            return Frame.stretched(height, width, self.canvas)
        if self.from_ultralytics and self.height is None:
            stride = int(self.metadata.get("stride", 32))
            return centred_by_axis(height, width, self.canvas, stride)
        return self.family.fit(height, width, self.canvas)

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


def _class_count(
    export: Export, family: Family, outputs: Sequence[Tensor], canvas: Size
) -> int | None:
    """How many classes a raw head scores, or None for a file that picks its own detections."""
    if (task := export.metadata.get("task", "detect")) != "detect":
        raise TrompeError(f'{export.path} is a model for "{task}", not a detector')
    if export.metadata.get("head") == "RTDETRDecoder":
        raise TrompeError(f"{export.path} is an RT-DETR export; use python: for other heads")
    # Raw heads first: one with a single class has six columns too, as detections have.
    counts = {other.decode: _scored_classes(other, outputs, canvas) for other in FAMILIES}
    fitting = [other for other in FAMILIES if counts[other.decode]]
    if not fitting and _has_six_columns(outputs):
        # Nothing in such rows shows how the file is fed, so only the families that write them.
        fitting = [YOLO26, *(other for other in FAMILIES if not other.bgr)]
    elif not fitting and _has_boxes_and_labels(outputs):
        fitting = list(FAMILIES)
    if export.from_ultralytics:
        fitting = [other for other in fitting if other.decode is YOLOV8.decode]
    if any(other.decode is family.decode for other in fitting):
        return counts[family.decode]
    shapes = ", ".join(str(list(output.shape)) for output in outputs)
    hint = f"try {fitting[0].name}:{export.path}" if fitting else "use python: for other heads"
    raise TrompeError(f"{export.path} is not a {family.name} export: it gives {shapes}; {hint}")


def detection_rows(outputs: Sequence[Tensor]) -> Tensor:
    """(x1, y1, x2, y2, score, class), from a file that picks its own detections."""
    if len(outputs) == 1:
        return outputs[0][0]
    return torch.cat([outputs[0][0], outputs[1][0, :, None]], 1)


def _scored_classes(family: Family, outputs: Sequence[Tensor], canvas: Size) -> int | None:
    try:
        found = family.decode(outputs, canvas)
    except WrongFamily:
        return None
    scores = [found.chances] if found.objectness is None else [found.chances, found.objectness]
    plausible = all(part.numel() and part.min() >= -1e-3 and part.max() <= 1.001 for part in scores)
    return found.chances.shape[2] if plausible else None


def _has_six_columns(outputs: Sequence[Tensor]) -> bool:
    if len(outputs) != 1 or outputs[0].shape[2:] != (6,):
        return False
    classes = outputs[0][..., 5]
    return torch.equal(classes, classes.round())


def _has_boxes_and_labels(outputs: Sequence[Tensor]) -> bool:
    """As MMDeploy writes them."""
    return len(outputs) == 2 and outputs[0].shape == (*outputs[1].shape, 5) and outputs[1].ndim == 2
