"""An ONNX export as a victim."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

from trompe.detectors.base import Detector, Predictions, Side
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Network
from trompe.detectors.onnx.export import Export, detection_rows
from trompe.detectors.onnx.families import FAMILIES, YOLO26, Family
from trompe.detectors.onnx.heads import Decoded
from trompe.detectors.weights import checked_classes
from trompe.errors import TrompeError, needs_extra
from trompe.values.images import Image
from trompe.values.labels import COCO_LABELS

_MAX_CANDIDATES = 30_000


class OnnxDetector(Detector):
    def __init__(
        self, export: Export, hardware: Hardware, labels: list[str] | None, agnostic: bool
    ) -> None:
        self.export, self.hardware, self.agnostic = export, hardware, agnostic
        self.family = export.family
        count = export.class_count or len(export.names or ()) or None
        names = labels or export.names
        if names is None and count not in (len(COCO_LABELS), None):
            raise TrompeError(f"{export.path} has {count} classes; name them with labels=FILE")
        if names is None and count is None:
            raise TrompeError(f"{export.path} does not name its classes; do so with labels=FILE")
        classes = names or list(COCO_LABELS)
        settings = {
            "family": self.family.name,
            "size": list(self.export.canvas),
            "nms": self.family.nms,
        }
        identity = {"weights": export.digest(), **settings, "agnostic": agnostic}
        classes = checked_classes(classes, count or len(classes), str(export.path))
        super().__init__(
            f"{self.family.name}:{export.path}", classes, self.family.threshold, identity
        )

    def predict(self, image: Image, threshold: float) -> Predictions:
        frame = self.export.frame(*image.shape[:2])
        left, right, top, bottom = frame.padding
        picture = cv2.resize(image, frame.size[::-1], interpolation=cv2.INTER_LINEAR)
        fill = (self.family.fill,) * 3
        picture = cv2.copyMakeBorder(
            picture, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill
        )
        canvas = torch.from_numpy(picture).permute(2, 0, 1)[None].contiguous().float()
        outputs = self.export(self.family.normalised(canvas))
        if self.export.gives_detections:
            rows = detection_rows(outputs)
            rows = rows[rows[:, 4] > threshold]
            boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5].long()
        else:
            boxes, scores, classes = self._suppressed(
                self.family.decode(outputs, frame.canvas), threshold
            )
        boxes_in_image = frame.to_image(boxes.numpy().astype(np.float64))
        return Predictions(boxes_in_image, scores.numpy(), classes.numpy())

    def _suppressed(self, decoded: Decoded, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
        boxes, chances = decoded.boxes[0], decoded.chances[0]
        if decoded.objectness is not None:
            alive = decoded.objectness[0] > threshold
            boxes, chances = boxes[alive], chances[alive] * decoded.objectness[0][alive, None]
        if self.family.clips_before_nms:
            boxes = clip_boxes_to_image(boxes, self.export.canvas)
        passing = chances > threshold
        if not self.family.multi_label:
            passing &= torch.arange(chances.shape[1]) == chances.argmax(1, keepdim=True)
        rows, classes = passing.nonzero(as_tuple=True)
        best = chances[rows, classes].argsort(descending=True, stable=True)[:_MAX_CANDIDATES]
        boxes, scores, classes = boxes[rows[best]], chances[rows, classes][best], classes[best]
        groups = torch.zeros_like(classes) if self.agnostic else classes
        kept = batched_nms(boxes, scores, groups, self.family.nms)[: self.family.max_objects]
        return boxes[kept], scores[kept], classes[kept]

    def build_network(self) -> Network:
        with needs_extra("onnx", "an ONNX surrogate"):
            from trompe.detectors.onnx.network import OnnxNetwork

        free_batch = self.hardware.device.type != "cpu"  # no gain on a CPU
        return OnnxNetwork(self.export, self.classes, self.hardware, free_batch)


def _loader(family: Family) -> Callable[..., Detector]:
    def load(
        source: str,
        base: Path,
        hardware: Hardware,
        labels: list[str] | None,
        *,
        size: Side | None = None,
        nms: Annotated[float, Field(ge=0, le=1)] | None = None,
        agnostic: bool = False,
    ) -> Detector:
        chosen = family if nms is None else replace(family, nms=nms)
        export = Export(base / Path(source).expanduser(), chosen, size, hardware.device)
        return OnnxDetector(export, hardware, labels, agnostic)

    return load


yolox, yolov5, yolov8, nanodet, yolo26 = map(_loader, (*FAMILIES, YOLO26))
