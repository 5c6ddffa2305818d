"""An ONNX export as a victim."""

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.frame import Frame, centred_by_axis
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx.families import NANODET, Family
from trompe.detectors.onnx.heads import Decoded, Size, is_nanodet_plus
from trompe.detectors.onnx.recognition import class_count, detection_rows
from trompe.detectors.onnx.session import Session
from trompe.detectors.weights import checked_classes
from trompe.errors import TrompeError, explained, needs_extra
from trompe.values.images import Image
from trompe.values.labels import COCO_LABELS

if TYPE_CHECKING:
    from trompe.detectors.network import Network

_MAX_CANDIDATES = 30_000


class OnnxDetector(Detector):
    def __init__(
        self,
        session: Session,
        family: Family,
        hardware: Hardware,
        labels: list[str] | None,
        size: int | None = None,
        nms: float | None = None,
        agnostic: bool = False,
    ) -> None:
        self.session, self.hardware, self.agnostic = session, hardware, agnostic
        self.family = family if nms is None else replace(family, nms=nms)
        self.canvas = _canvas(session, family, size)
        with explained(f"{session.path} fails on an image of {self.canvas[1]}×{self.canvas[0]}"):
            outputs = session(family.normalised(self.test_canvas()))
        count = class_count(session, family, outputs, self.canvas)
        self.gives_detections = count is None
        if count is None and session.names:
            count = len(session.names)
        self._stretches = family is NANODET and is_nanodet_plus(outputs[0].shape[1], self.canvas)

        names = labels or session.names
        if names is None and count not in (len(COCO_LABELS), None):
            raise TrompeError(f"{session.path} has {count} classes; name them with labels=FILE")
        if names is None and count is None:
            raise TrompeError(f"{session.path} does not name its classes; do so with labels=FILE")
        classes = names or list(COCO_LABELS)
        settings = {"family": family.name, "size": list(self.canvas), "nms": self.family.nms}
        identity = {"weights": session.digest(), **settings, "agnostic": agnostic}
        classes = checked_classes(classes, count or len(classes), str(session.path))
        super().__init__(f"{family.name}:{session.path}", classes, family.threshold, identity)

    def test_canvas(self, count: int = 1) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        blotches = torch.rand(count, 3, 24, 24, generator=generator) * 255
        return torch.nn.functional.interpolate(blotches, self.canvas, mode="bilinear").round()

    def frame(self, height: int, width: int) -> Frame:
        if self._stretches:
            return Frame.stretched(height, width, self.canvas)
        if self.session.from_ultralytics and self.session.height is None:
            stride = int(self.session.metadata.get("stride", 32))
            return centred_by_axis(height, width, self.canvas, stride)
        return self.family.fit(height, width, self.canvas)

    def predict(self, image: Image, threshold: float) -> Predictions:
        frame = self.frame(*image.shape[:2])
        left, right, top, bottom = frame.padding
        picture = cv2.resize(image, frame.size[::-1], interpolation=cv2.INTER_LINEAR)
        fill = (self.family.fill,) * 3
        picture = cv2.copyMakeBorder(
            picture, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill
        )
        canvas = torch.from_numpy(picture).permute(2, 0, 1)[None].contiguous().float()
        outputs = self.session(self.family.normalised(canvas))
        if self.gives_detections:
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
            boxes = clip_boxes_to_image(boxes, self.canvas)
        passing = chances > threshold
        if not self.family.multi_label:
            passing &= torch.arange(chances.shape[1]) == chances.argmax(1, keepdim=True)
        rows, classes = passing.nonzero(as_tuple=True)
        best = chances[rows, classes].argsort(descending=True, stable=True)[:_MAX_CANDIDATES]
        boxes, scores, classes = boxes[rows[best]], chances[rows, classes][best], classes[best]
        groups = torch.zeros_like(classes) if self.agnostic else classes
        kept = batched_nms(boxes, scores, groups, self.family.nms)[: self.family.max_objects]
        return boxes[kept], scores[kept], classes[kept]

    def build_network(self) -> "Network":
        with needs_extra("onnx", "an ONNX surrogate"):
            from trompe.detectors.onnx.network import OnnxNetwork

        return OnnxNetwork(self, free_batch=self.hardware.device.type != "cpu")  # no gain on a CPU


def _canvas(session: Session, family: Family, size: int | None) -> Size:
    recorded = ast.literal_eval(session.metadata.get("imgsz", str([family.size] * 2)))
    height, width = (size, size) if size else recorded
    canvas = session.height or height, session.width or width
    if size and canvas != (size, size):
        raise TrompeError(f"{session.path} takes only {canvas[1]}×{canvas[0]}; leave out size=")
    return canvas
