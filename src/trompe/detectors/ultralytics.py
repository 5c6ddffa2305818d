"""Ultralytics checkpoints. The library is AGPL, so it is an extra that users opt into."""

import copy
import os
import random
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Any
from unittest.mock import patch

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from trompe.detectors.base import Detector, Predictions, Side
from trompe.detectors.classes import checked_classes, names_in_order
from trompe.detectors.frame import Frame, centred_by_axis
from trompe.detectors.frozen import freeze, private_copy
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import (
    Candidates,
    Network,
    ProbabilityCandidates,
    Targets,
    Trainee,
)
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained, needs_extra, one_line
from trompe.storage.files import require_file
from trompe.values.boxes import to_corners
from trompe.values.images import Image

_OLDEST = "8.4.174"  # earlier ones scale boxes back, or pick YOLO26's head, by other rules


@contextmanager
def _undisturbed() -> Iterator[None]:
    """As it starts up, Ultralytics sets variables and threads, and draws random numbers."""
    environment, threads, drawn = dict(os.environ), torch.get_num_threads(), random.getstate()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(drawn)
        for key in os.environ.keys() - environment.keys():
            del os.environ[key]
        os.environ.update(environment)


@cache
def import_ultralytics() -> Any:
    """The package, with what its import changes for everyone else put back."""
    with needs_extra("ultralytics", "an ultralytics: detector"):
        import cv2

        open_picture, save, threads = PIL.Image.open, torch.save, cv2.getNumThreads()
        with _undisturbed(), np.printoptions(), warnings.catch_warnings():
            os.environ.setdefault("YOLO_VERBOSE", "false")
            with patch.object(torch, "set_printoptions"):
                import ultralytics.models
    PIL.Image.open, torch.save = open_picture, save
    cv2.setNumThreads(threads)
    if [*map(int, re.findall(r"\d+", ultralytics.__version__))] < [*map(int, _OLDEST.split("."))]:
        raise TrompeError(f"Ultralytics is older than {_OLDEST}; pip install -U ultralytics")
    return ultralytics


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    size: Side | None = None,
    end_to_end: bool = False,
) -> Detector:
    """`end_to_end` picks the head that needs no NMS, in a model that has two."""
    path = base / Path(source).expanduser()
    require_file(path)  # Ultralytics would download a file that is missing
    if path.suffix.lower() != ".pt":
        raise TrompeError(f"{path} is not a .pt checkpoint; for an export use yolov8: or yolo26:")
    options = ({"imgsz": size} if size else {}) | ({"nms": False} if end_to_end else {})
    with _undisturbed():
        return UltralyticsDetector(f"ultralytics:{source}", _read(path), hardware, labels, options)


def _read(path: Path) -> Any:
    library = import_ultralytics()
    with tempfile.TemporaryDirectory() as folder:
        # It rewrites some names, such as "it's.pt" and "yolov5n.pt", and then downloads them.
        with explained(f"cannot copy {path} into {tempfile.gettempdir()}"):
            renamed = shutil.copyfile(path, Path(folder) / "checkpoint.pt")
        try:
            # It read its environment long ago if the user imported it before us.
            with patch.object(library.nn.tasks, "SAFE_LOAD", True):
                return library.YOLO(renamed)
        except Exception as error:
            raise TrompeError(
                f"{path} is not an Ultralytics checkpoint that loads as weights only "
                f"({shorten(one_line(error), 120)}); export it to ONNX where it was trained"
            ) from error


class UltralyticsDetector(Detector):
    suffix = ".pt"

    def __init__(
        self,
        name: str,
        model: Any,
        hardware: Hardware,
        labels: list[str] | None,
        options: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(model.model, torch.nn.Module):
            raise TrompeError(f"{name} holds an export; name its file with yolov8: or yolo26:")
        if model.task not in ("detect", "segment", "pose"):
            raise TrompeError(f'{name} is a model for "{model.task}", which gives no plain boxes')
        # A model that has been used holds a predictor or trainer, and they hold locks.
        left_out = {id(model.predictor): None, id(model.trainer): None}
        self.model: Any = copy.deepcopy(model, left_out)
        self._unfused: Any = copy.deepcopy(model.model)  # predicting merges its norms away
        self.hardware, self.options = hardware, options or {}
        own = names_in_order(dict(self.model.model.names))
        identity = {"weights": weights_digest(model.model), **self.options}
        super().__init__(name, checked_classes(labels or own, len(own), name), 0.3, identity)

    def predict(self, image: Image, threshold: float) -> Predictions:
        bgr = np.ascontiguousarray(image[..., ::-1])
        options = {"device": self.hardware.device, "verbose": False, "save": False, **self.options}
        with _undisturbed():
            found = self.model.predict(bgr, conf=threshold, **options)[0].boxes.cpu().numpy()
        return Predictions(found.xyxy, found.conf, found.cls.astype(np.int64))

    def build_network(self) -> Network:
        predictor = self._settled()
        network = _Network(predictor, predictor.model.model, len(self.classes), self.hardware)
        model: Any = network.model
        in_head = model.model[-1].named_modules(prefix=f"model.{len(model.model) - 1}")
        # Its last layers stay in float32, as do the masks', which hold layers that we do not swap.
        last = {name for name, _ in in_head if re.search(r"dfl|proto|(?<!\.conv)$", name)}
        freeze(model, self.hardware, last)
        return network

    def _settled(self) -> Any:
        """Its predictor, once that has chosen a size and a head."""
        self.predict(np.zeros((64, 64, 3), np.uint8), 0.99)
        return self.model.predictor

    def build_trainee(self) -> Trainee:
        network = _Network(self._settled(), self._unfused, len(self.classes), self.hardware)

        def save(path: Path) -> None:
            whole = copy.deepcopy(self.model, {id(self.model.predictor): None})
            whole.model = copy.deepcopy(self._unfused)
            whole.model.load_state_dict(network.model.state_dict())
            whole.save(path)

        weights = {k: v for k, v in network.model.named_parameters() if ".dfl." not in k}
        return Trainee(network, weights, save)

    def read_weights(self, path: Path) -> str:
        with _undisturbed():
            self.model = _read(path)
        self._unfused = copy.deepcopy(self.model.model)
        return weights_digest(self._unfused)


class _Network(Network):
    fill = (114.0, 114.0, 114.0)
    takes_any_size = one_label_a_box = True

    def __init__(self, predictor: Any, model: Any, classes: int, hardware: Hardware) -> None:
        self.hardware, self.classes = hardware, classes
        self.size, self.stride = tuple(predictor.imgsz), int(predictor.model.stride)
        self.nms = predictor.args.iou
        self.model = private_copy(model, hardware.device)
        library, head = import_ultralytics(), self.model.model[-1]
        if not isinstance(head, library.nn.modules.Detect):
            raise TrompeError(
                f"its head is a {type(head).__name__}, and only YOLO heads give gradients"
            )
        self.end_to_end = bool(predictor.model.end2end)
        if self.end_to_end != head.end2end:
            self.model.end2end = self.end_to_end
        self.model.args = library.cfg.get_cfg()  # the weights of the loss's terms
        self._loss = library.utils.loss.v8DetectionLoss(self.model)  # before its parameters go
        head.postprocess = lambda everything: everything.transpose(1, 2)  # not just the top 300
        # It makes its anchors in its inputs' precision, and bfloat16 has no halves past 128 cells.
        head.register_forward_pre_hook(lambda _, inputs: ([level.float() for level in inputs[0]],))
        head.shape = None  # its cached grid was made in inference mode

    def frame(self, height: int, width: int) -> Frame:
        return centred_by_axis(height, width, self.size, self.stride)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        rows = self.model(canvases / 255)[0]
        rows = (rows if isinstance(rows, Tensor) else rows[0]).float().transpose(1, 2)
        boxes = rows[..., :4] if self.end_to_end else to_corners(rows[..., :4])
        return [
            ProbabilityCandidates(*pair, one_to_one=self.end_to_end)
            for pair in zip(boxes, rows[..., 4 : 4 + self.classes], strict=True)
        ]

    def training_loss(self, canvas: Tensor, targets: Targets) -> Tensor:
        height, width = canvas.shape[2:]
        outputs = self.model(canvas / 255)[1]
        batch = {
            "batch_idx": torch.zeros_like(targets[1]).float(),
            "cls": targets[1][:, None].float(),
            "bboxes": import_ultralytics().utils.ops.xyxy2xywhn(targets[0], width, height),
        }
        head = outputs.get("one2one" if self.end_to_end else "one2many", outputs)
        return self._loss(head, batch)[0].sum()
