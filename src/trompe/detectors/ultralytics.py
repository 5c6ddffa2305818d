"""Ultralytics checkpoints. The library is AGPL, so it is an extra that users opt into."""

import copy
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.candidates import Candidates, ProbabilityCandidates, corners
from trompe.detectors.frame import Frame, centred
from trompe.detectors.hardware import Hardware
from trompe.detectors.surrogate import Network, Truth
from trompe.detectors.tuning import freeze, private_copy
from trompe.detectors.weights import checked_classes, names_in_order, weights_digest
from trompe.errors import TrompeError, explained, needs_extra
from trompe.files import require_file
from trompe.images import Image


@cache
def import_ultralytics() -> Any:
    """The package, with what its import changes for everyone else put back."""
    threads, open_picture, save = os.environ.get("OMP_NUM_THREADS"), PIL.Image.open, torch.save
    os.environ.setdefault("YOLO_VERBOSE", "false")
    with needs_extra("ultralytics", "an ultralytics: detector"):
        import ultralytics.models
    PIL.Image.open, torch.save = open_picture, save
    if threads is None:
        os.environ.pop("OMP_NUM_THREADS", None)
    return ultralytics


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    size: int | None = None,
) -> Detector:
    path = base / Path(source).expanduser()
    require_file(path)  # Ultralytics would download a file that is missing
    if path.suffix.lower() != ".pt":
        raise TrompeError(f"{path} is not a .pt checkpoint; for an export use yolov8: or yolo26:")
    library = import_ultralytics()
    with explained(f"cannot load {path} as weights only"):
        model = library.YOLO(str(path.resolve()))
    return UltralyticsDetector(f"ultralytics:{source}", model, hardware, labels, size)


class UltralyticsDetector(Detector):
    def __init__(
        self,
        name: str,
        model: Any,
        hardware: Hardware,
        labels: list[str] | None,
        size: int | None = None,
    ) -> None:
        if model.task not in ("detect", "segment", "pose"):
            raise TrompeError(f'{name} is a model for "{model.task}", which gives no plain boxes')
        self.model, self.hardware = copy.deepcopy(model), hardware
        self.options = {"device": hardware.device, "verbose": False} | (
            {"imgsz": size} if size else {}
        )
        own = names_in_order(dict(model.names))
        identity = {"weights": weights_digest(model.model), "size": size}
        super().__init__(name, checked_classes(labels or own, len(own), name), 0.3, identity)

    def predict(self, image: Image, threshold: float) -> Predictions:
        threads = torch.get_num_threads()
        bgr = np.ascontiguousarray(image[..., ::-1])
        found = self.model.predict(bgr, conf=threshold, **self.options)[0].boxes.cpu().numpy()
        torch.set_num_threads(threads)  # its first prediction sets a number of its own
        return Predictions(found.xyxy, found.conf, found.cls.astype(np.int64))

    def build_network(self) -> Network:
        self.predict(np.zeros((64, 64, 3), np.uint8), 0.99)  # makes it settle its size and head
        return _Network(self.model.predictor, len(self.classes), self.hardware)


class _Network(Network):
    fill = (114.0, 114.0, 114.0)
    takes_any_size = True

    def __init__(self, predictor: Any, classes: int, hardware: Hardware) -> None:
        self.hardware, self.classes = hardware, classes
        self.size, self.stride = tuple(predictor.imgsz), int(predictor.model.stride)
        self.nms = predictor.args.iou
        self.model: Any = private_copy(predictor.model.model, hardware.device)
        head = self.model.model[-1]
        if not isinstance(head, import_ultralytics().nn.modules.Detect):
            raise TrompeError(
                f"its head is a {type(head).__name__}, and only YOLO heads give gradients"
            )
        self.end_to_end = bool(head.end2end)
        head.postprocess = lambda everything: everything.transpose(1, 2)  # not just the top 300
        head.shape = None  # its cached grid was made in inference mode
        prefix = f"model.{len(self.model.model) - 1}."
        last_layers = {
            name
            for name, layer in self.model.named_modules()
            if name.startswith(prefix) and ("dfl" in name or not name.endswith(".conv"))
        }
        freeze(self.model, hardware, exact=last_layers)

    def frame(self, height: int, width: int) -> Frame:
        return centred(height, width, self.size, self.stride)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        rows = self.model(canvases / 255)[0]
        rows = (rows if isinstance(rows, Tensor) else rows[0]).float().transpose(1, 2)
        boxes = rows[..., :4] if self.end_to_end else corners(rows[..., :4])
        return [
            ProbabilityCandidates(*pair, one_to_one=self.end_to_end)
            for pair in zip(boxes, rows[..., 4 : 4 + self.classes], strict=True)
        ]

    def training_loss(self, canvas: Tensor, truth: Truth) -> Tensor:
        library = import_ultralytics()
        self.model.args = library.cfg.get_cfg()
        height, width = canvas.shape[2:]
        outputs = self.model(canvas / 255)[1]
        batch = {
            "batch_idx": torch.zeros_like(truth[1]).float(),
            "cls": truth[1][:, None].float(),
            "bboxes": library.utils.ops.xyxy2xywhn(truth[0], width, height),
        }
        head = outputs.get("one2one" if self.end_to_end else "one2many", outputs)
        return library.utils.loss.v8DetectionLoss(self.model)(head, batch)[0].sum()
