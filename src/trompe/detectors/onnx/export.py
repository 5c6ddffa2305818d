"""The user's own file, running in onnxruntime, and whether it is of the family that they named."""

import ast
import copy
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from trompe.detectors.classes import names_in_order
from trompe.detectors.frame import Frame, centred_by_axis
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx import heads
from trompe.detectors.onnx.families import FAMILIES, Family
from trompe.detectors.onnx.heads import Array, Decoded, Size, WrongFamily
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest, file_digest
from trompe.storage.files import require_file

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_WRITE_ROWS = ("yolo26", "yolov8", "yolov6", "yolov5")  # of six columns, a detection in each
_MAX_CANDIDATES = 30_000


def _threads() -> int:
    """As many as torch has, or would have. With 0, onnxruntime takes every core."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else 0


def quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = _threads()
    # Its idle threads would otherwise spin, and take the cores that torch needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _opened(path: Path, hardware: Hardware) -> onnxruntime.InferenceSession:
    providers: list[object] = ["CPUExecutionProvider"]
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if has_cuda and hardware.device.type == "cuda":
        options = {"device_id": hardware.device.index, "use_tf32": 0}  # so that a CPU would agree
        providers.insert(0, ("CUDAExecutionProvider", options))
    with explained(f"{path} is not an ONNX model that onnxruntime can run"):
        return onnxruntime.InferenceSession(path, quiet_options(), providers)


class Export:
    """`classes` is how many labels the user gave, if any."""

    def __init__(
        self, path: Path, family: Family, size: int | None, classes: int, hardware: Hardware
    ) -> None:
        require_file(path)
        self.path, self.family = path, family
        self._hardware, self._sessions = hardware, dict[int, onnxruntime.InferenceSession]()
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
        self.lacks_batch_axis = False
        with explained(f"{path} fails on an image of {canvas[1]}×{canvas[0]}"):
            outputs = self(family.pixels(self.test_canvas()))
        if all(output.ndim == 2 for output in outputs) and max(map(len, outputs)) > 1:
            self.lacks_batch_axis, self.batch = True, 1
            outputs = [output[None] for output in outputs]
        self.family, self.class_count = self._recognised(outputs, classes)
        self.gives_detections = self.class_count is None
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]
        has_distances = family.head is heads.distances and not self.gives_detections
        self.has_four_levels = has_distances and heads.has_four_levels(outputs, canvas)

    def _recognised(self, outputs: Sequence[Array], classes: int) -> tuple[Family, int | None]:
        """Its family, and the classes that a raw head scores: None if it picks its detections."""
        path, family = self.path, self.family
        if (task := self.metadata.get("task", "detect")) != "detect":
            raise TrompeError(f'{path} is a model for "{task}", not a detector')
        if self.metadata.get("head") == "RTDETRDecoder":
            raise TrompeError(f"{path} is an RT-DETR export; use python: for other heads")
        listed = family, *(other for other in FAMILIES if other.name != family.name)
        if self.from_ultralytics:
            listed = tuple(other for other in listed if other.head is heads.yolov8)
        rows = _has_six_columns(outputs) and not self.lacks_batch_axis
        # A raw head with a single class has six columns too, and may have as many rows.
        raw = [] if rows and _are_detections(outputs[0][0]) else listed
        fitting = [fit for one in raw if (fit := _read_as(one, outputs, self.canvas, classes))]
        if not fitting and rows:
            fitting = [(one, None) for one in listed if one.name in _WRITE_ROWS]
            fitting.sort(key=lambda fit: (fit[0].name != family.name, fit[0].name != "yolo26"))
        elif not fitting and _has_boxes_and_labels(outputs):
            fitting = [(one, None) for one in listed]
        if fitting and fitting[0][0].name == family.name:
            return fitting[0]
        if not fitting and _read_as(replace(family, sigmoid=True), outputs, self.canvas, classes):
            raise TrompeError(
                f"{path} has {family.name}'s shapes, but scores outside 0 to 1; "
                "if it was exported without its last sigmoid, add sigmoid=true"
            )
        shapes = ", ".join(str(list(output.shape[self.lacks_batch_axis :])) for output in outputs)
        hint = f"try {fitting[0][0].name}:{path}" if fitting else "use python: for other heads"
        raise TrompeError(f"{path} is not a {family.name} export: it gives {shapes}; {hint}")

    @property
    def _session(self) -> onnxruntime.InferenceSession:
        """One for each number of threads, as a forked worker has none of its parent's."""
        if (threads := _threads()) not in self._sessions:
            self._sessions[threads] = _opened(self.path, self._hardware)
        return self._sessions[threads]

    def reopened(self, path: Path) -> "Export":
        """A file with the same graph."""
        other = copy.copy(self)
        other.path, other._sessions = path, {}
        return other

    def test_canvas(self, count: int = 1) -> Array:
        blotches = np.random.default_rng(0).integers(0, 256, (count, 24, 24, 3), np.uint8)
        canvases = np.stack([cv2.resize(one, self.canvas[::-1]) for one in blotches])
        return np.ascontiguousarray(canvases.transpose(0, 3, 1, 2), np.float32)

    def frame(self, height: int, width: int) -> Frame:
        if self.from_ultralytics and self.height is None and self.family.resize == "centre":
            stride = int(self.metadata.get("stride", 32))
            return centred_by_axis(height, width, self.canvas, stride)
        return self.family.frame(height, width, self.canvas)

    @np.errstate(all="ignore")  # wrongly fed, a network may overflow
    def detections(
        self, canvas: Array, threshold: float, family: Family
    ) -> tuple[Array, Array, Array]:
        """Boxes, scores and classes on an RGB canvas [1,3,H,W], fed and read as `family` says."""
        outputs = self(family.pixels(canvas))
        if not self.gives_detections:
            size = canvas.shape[2], canvas.shape[3]
            return _suppressed(family.decode(outputs, size), family, size, threshold)
        rows = detection_rows(outputs)
        rows = rows[rows[:, 4] > threshold]
        return rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64)

    def __call__(self, pixels: Array) -> list[Array]:
        """The outputs for one image, [1,3,H,W]."""
        batch = np.broadcast_to(pixels, (self.batch or 1, *pixels.shape[1:]))
        feed = {self._input.name: np.ascontiguousarray(batch, _INPUT_TYPES[self._input.type])}
        outputs = [np.asarray(output, np.float32) for output in self._session.run(None, feed)]
        if self.lacks_batch_axis:
            return [output[None] for output in outputs]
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


def _suppressed(
    decoded: Decoded, family: Family, canvas: Size, threshold: float
) -> tuple[Array, Array, Array]:
    boxes, chances = decoded.boxes[0], decoded.chances[0]
    if decoded.objectness is not None:
        alive = decoded.objectness[0] > threshold
        boxes, chances = boxes[alive], chances[alive] * decoded.objectness[0][alive, None]
    if family.clips_before_nms:
        boxes = boxes.clip(0, np.array(canvas[::-1] * 2, np.float32))
    passing = chances > threshold
    if not family.multi_label:
        passing &= np.arange(chances.shape[1]) == chances.argmax(1, keepdims=True)
    rows, classes = np.divmod(np.flatnonzero(passing), chances.shape[1])
    best = np.argsort(-chances[rows, classes], kind="stable")[:_MAX_CANDIDATES]
    boxes, scores, classes = boxes[rows[best]], chances[rows, classes][best], classes[best]
    rectangles = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]].astype(np.float64)
    kept = np.zeros(len(boxes), dtype=bool)
    for group in [None] if family.agnostic else np.unique(classes):
        own = np.flatnonzero((classes == group) | family.agnostic)
        kept[own[list(cv2.dnn.NMSBoxes(rectangles[own], scores[own], 0, family.nms))]] = True
    first = np.flatnonzero(kept)[: family.max_objects]
    return boxes[first], scores[first], classes[first]


def detection_rows(outputs: Sequence[Array]) -> Array:
    """(x1, y1, x2, y2, score, class), from a file that picks its own detections."""
    if len(outputs) == 1:
        return outputs[0][0]
    return np.c_[outputs[0][0], outputs[1][0]]


@np.errstate(all="ignore")
def _read_as(
    family: Family, outputs: Sequence[Array], canvas: Size, classes: int
) -> tuple[Family, int | None] | None:
    """The family, fitted to a raw head that it can have given, and the head's class count."""
    try:
        if family.head is heads.distances:
            family = replace(family, bins=heads.distance_bins(outputs, classes, family.sigmoid))
        found = family.decode(outputs, canvas)
    except WrongFamily:
        return None
    scores = [found.chances] if found.objectness is None else [found.chances, found.objectness]
    # Not a number passes: half precision overflows on the wrong pixels, which a trial will show.
    if any(not part.size or ((part < -1e-3) | (part > 1.001)).any() for part in scores):
        return None
    return family, found.chances.shape[2]


def _are_detections(rows: Array) -> bool:
    """Corners by falling score, or a last column that would be a chance of zero everywhere."""
    ranked = (rows[1:, 4] <= rows[:-1, 4]).all() and (rows[:1, 2:4] > rows[:1, :2]).all()
    return bool(ranked or not rows[:, 5].any())


def _has_six_columns(outputs: Sequence[Array]) -> bool:
    if len(outputs) != 1 or outputs[0].shape[2:] != (6,):
        return False
    classes = outputs[0][..., 5]
    return np.array_equal(classes, classes.round())


def _has_boxes_and_labels(outputs: Sequence[Array]) -> bool:
    """As MMDeploy writes them."""
    return len(outputs) == 2 and outputs[0].shape == (*outputs[1].shape, 5) and outputs[1].ndim == 2
