"""An ONNX export as a victim."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.frame import Frame, centred
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx.families import FAMILIES, NANODET, YOLO26, YOLOX, Family
from trompe.detectors.onnx.heads import Decoded, Size, WrongFamily, is_nanodet_plus
from trompe.detectors.onnx.session import Session
from trompe.detectors.weights import checked_classes
from trompe.errors import TrompeError, explained, needs_extra
from trompe.images import Image
from trompe.labels import COCO_LABELS

if TYPE_CHECKING:
    from trompe.detectors.surrogate import Network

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
        self.gives_detections = _as_detections(outputs) is not None
        count = self._class_count(outputs)
        self._stretches = family.name == NANODET.name and is_nanodet_plus(
            outputs[0].shape[1], self.canvas
        )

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

    def test_canvas(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        blotches = torch.rand(1, 3, 24, 24, generator=generator) * 255
        return torch.nn.functional.interpolate(blotches, self.canvas, mode="bilinear").round()

    def _class_count(self, outputs: Sequence[Tensor]) -> int | None:
        """How many classes the outputs score, if they show it. Refuses another family's file."""
        session, family = self.session, self.family
        if (task := session.metadata.get("task", "detect")) != "detect":
            raise TrompeError(f'{session.path} is a model for "{task}", not a detector')
        foreign = session.from_ultralytics and family.name in (YOLOX.name, NANODET.name)
        if self.gives_detections and not foreign:
            return None
        if (
            not foreign
            and family.name != YOLO26.name
            and (found := _tried(family, outputs, self.canvas))
        ):
            return found.chances.shape[2]
        fitting = [other.name for other in FAMILIES if _tried(other, outputs, self.canvas)]
        fitting += [YOLO26.name] * self.gives_detections
        shapes = ", ".join(str(list(output.shape)) for output in outputs)
        hint = f"try {fitting[0]}:{session.path.name}" if fitting else "use python: for other heads"
        raise TrompeError(
            f"{session.path} is not a {family.name} export: it gives {shapes}; {hint}"
        )

    def frame(self, height: int, width: int) -> Frame:
        if self._stretches:
            return Frame.stretched(height, width, self.canvas)
        if self.session.from_ultralytics and self.session.height is None:
            return centred(height, width, self.canvas, int(self.session.metadata.get("stride", 32)))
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
            rows = _as_detections(outputs)
            assert rows is not None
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

        return OnnxNetwork(self)


def _canvas(session: Session, family: Family, size: int | None) -> Size:
    recorded = ast.literal_eval(session.metadata.get("imgsz", str([family.size] * 2)))
    height, width = (size, size) if size else recorded
    canvas = session.height or height, session.width or width
    if size and canvas != (size, size):
        raise TrompeError(f"{session.path} takes only {canvas[1]}×{canvas[0]}; leave out size=")
    return canvas


def _tried(family: Family, outputs: Sequence[Tensor], canvas: Size) -> Decoded | None:
    try:
        found = family.decode(outputs, canvas)
    except WrongFamily:
        return None
    scores = [found.chances] if found.objectness is None else [found.chances, found.objectness]
    plausible = all(part.numel() and part.min() >= -1e-3 and part.max() <= 1.001 for part in scores)
    return found if plausible else None


def _as_detections(outputs: Sequence[Tensor]) -> Tensor | None:
    """Rows of (x1, y1, x2, y2, score, class), from a file that picks its own detections."""
    if (
        len(outputs) == 2
        and outputs[0].shape[2:] == (5,)
        and outputs[1].shape == outputs[0].shape[:2]
    ):
        return torch.cat([outputs[0][0], outputs[1][0, :, None]], 1)  # as MMDeploy writes them
    if len(outputs) == 1 and outputs[0].shape[2:] == (6,):
        rows = outputs[0][0]
        # A raw head with one class has six columns too, but its last is a chance.
        if (rows[:, 5] == rows[:, 5].round()).all():
            return rows
    return None
