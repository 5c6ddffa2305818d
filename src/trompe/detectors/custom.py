"""A user's own detector: any object with `labels` and `detect(image)`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trompe.boxes import as_array
from trompe.detectors.base import Detector, Predictions
from trompe.detectors.candidates import Candidates
from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.detectors.surrogate import Network, Truth
from trompe.detectors.weights import checked_classes, names_in_order, weights_digest
from trompe.errors import TrompeError, explained
from trompe.files import digest
from trompe.images import Image
from trompe.labels import Labels
from trompe.scene import Scene, checked_box
from trompe.source import source_hash

_PARTS = ("boxes", "labels", "scores")


class CustomDetector(Detector):
    """With `candidates(images)` it is also a surrogate.

    Its modules keep their device and precision, as only its own code knows what it feeds them.
    """

    def __init__(self, name: str, model: Any, hardware: Hardware, labels: list[str] | None) -> None:
        own = getattr(model, "labels", ())
        own = names_in_order(own if isinstance(own, dict) else [*map(str, own)])
        if not own and not labels:
            raise TrompeError(
                f"{name} has no `labels`; give it a list of names, or use labels=FILE"
            )
        classes = checked_classes(labels, len(own or labels), name) if labels else own
        self._own_names = Labels(own or classes, "its `labels`")
        self.model = _private(model)
        parts = [self.model, *getattr(self.model, "__dict__", {}).values()]
        modules = [part for part in parts if isinstance(part, nn.Module)]
        devices = (weight.device for module in modules for weight in module.parameters())
        self.hardware = Hardware(next(devices, hardware.device))
        plain = [part for part in parts if isinstance(part, int | float | str | np.ndarray)]
        settings = [p.tobytes().hex() if isinstance(p, np.ndarray) else p for p in plain]
        weights = digest(source_hash(model), [*map(weights_digest, modules)], settings)
        super().__init__(name, classes, float(getattr(model, "threshold", 0)), {"weights": weights})

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        boxes, labels, scores = _columns(self.model.detect(image.copy()))
        classes = [self._own_names.position(c) if isinstance(c, str) else int(c) for c in labels]
        scores = np.asarray(scores, dtype=np.float64)
        if not ((scores >= 0) & (scores <= 1)).all():
            raise TrompeError("it gave a score outside 0 to 1; return (boxes, labels, scores)")
        kept = scores >= threshold
        boxes = as_array([checked_box(box) for box in as_array(boxes)[kept]])
        return Predictions(boxes, scores[kept], np.array(classes, np.int64)[kept])

    def build_network(self) -> Network:
        if not hasattr(self.model, "candidates"):
            raise TrompeError("it has no method candidates(images); see docs/detectors.md")
        return _Network(self.model, len(self.classes), self.hardware)


def _columns(found: Any) -> list[Any]:
    """Boxes, labels and scores, from whichever form `detect` gave them in."""
    if isinstance(found, Mapping) and "objects" in found:
        found = Scene.from_dict(dict(found))
    elif isinstance(found, Mapping):
        found = [found[key] for key in _PARTS if key in found]
    if isinstance(found, Scene):
        found = found.boxes, found.labels, [item.score for item in found.objects]
    if not isinstance(found, tuple | list) or len(found) != 3 or len({*map(len, found)}) != 1:
        raise TrompeError(
            "detect(image) must return a Scene, or (boxes, labels, scores) of one length"
        )
    return [part.tolist() if isinstance(part, Tensor) else part for part in found]


def _private(model: Any) -> Any:
    """A copy of a module, or of an object with modules among its attributes."""
    if isinstance(model, nn.Module):
        return copy.deepcopy(model).eval().requires_grad_(False)
    modules = {k: v for k, v in getattr(model, "__dict__", {}).items() if isinstance(v, nn.Module)}
    if not modules:
        return model
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **{key: _private(module) for key, module in modules.items()})
    return twin


class _Network(Network):
    takes_any_size = True

    def __init__(self, model: Any, classes: int, hardware: Hardware) -> None:
        self.model, self.classes, self.hardware = model, classes, hardware
        self.nms = float(getattr(model, "nms_iou", self.nms))

    def frame(self, height: int, width: int) -> Frame:
        return Frame((height, width), (height, width))

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        with explained("candidates(images) failed"):
            boxes, logits = self.model.candidates((canvases / 255).contiguous())
            if boxes[0].shape[1:] != (4,) or logits[0].shape != (len(boxes[0]), self.classes):
                raise TrompeError(f"it must return boxes [B,N,4] and logits [B,N,{self.classes}]")
        alone = bool(getattr(self.model, "one_to_one", False))
        return [
            Candidates(some_boxes.float(), some_logits.float(), alone)
            for some_boxes, some_logits in zip(boxes, logits, strict=True)
        ]

    def training_loss(self, canvas: Tensor, truth: Truth) -> Tensor:
        if not hasattr(self.model, "training_loss"):
            return super().training_loss(canvas, truth)
        return self.model.training_loss((canvas / 255).contiguous(), *truth)
