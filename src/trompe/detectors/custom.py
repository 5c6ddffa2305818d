"""Users' own detectors: a model of a library that we know, or any object that can detect."""

import inspect
from collections.abc import Mapping
from pathlib import Path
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
from trompe.detectors.tuning import private_copy
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained
from trompe.files import digest, file_digest
from trompe.images import Image
from trompe.scene import Scene
from trompe.source import source_hash
from trompe.spec import Spec, checked_options, load_custom


def load(spec: Spec, base: Path, hardware: Hardware, labels: list[str] | None) -> Detector:
    """A class or function is called with the options. Anything else is the detector itself."""
    thing, source = load_custom(spec.name, base)
    if inspect.isclass(thing) or inspect.isroutine(thing):
        options = checked_options(thing, spec.options, spec.name)
        with explained(f"{spec.name} failed to make a detector"):
            thing = thing(**options)
    elif spec.options:
        raise TrompeError(f"{spec.name} is not a class or function, so it takes no options")
    model, processor = thing if isinstance(thing, tuple) and len(thing) == 2 else (thing, None)
    detector = adapt(model, processor, spec.name, hardware, labels)
    # An option that names a file, such as a checkpoint, stands for that file's content.
    settings = {
        key: file_digest(Path(value)) if isinstance(value, str) and _is_file(value) else value
        for key, value in spec.options.items()
    }
    weights = digest(detector.identity["weights"], source, settings)
    detector.identity = {**detector.identity, "source_hash": source, "weights": weights}
    return detector


def _is_file(text: str) -> bool:
    return len(text) < 255 and Path(text).is_file()


def adapt(
    model: Any, processor: Any, name: str, hardware: Hardware, labels: list[str] | None
) -> Detector:
    if isinstance(model, Detector):
        return model.keeping(model.labels)
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if hasattr(model, "detect"):
        return CustomDetector(name, model, hardware, labels)
    if "transformers" in libraries:
        from trompe.detectors.transformers import TransformersDetector

        if processor is None:
            raise TrompeError(
                "a transformers model needs its image processor: wrap(model, processor)"
            )
        return TransformersDetector(name, model, processor, hardware, labels)
    if "ultralytics" in libraries and hasattr(model, "predictor"):
        from trompe.detectors.ultralytics import UltralyticsDetector

        return UltralyticsDetector(name, model, hardware, labels)
    from trompe.detectors.torchvision import MODELS, TorchvisionDetector

    if isinstance(model, MODELS):
        return TorchvisionDetector(name, model, hardware, labels)
    raise TrompeError(f"{name} needs `labels` and a method detect(image); see docs/detectors.md")


class CustomDetector(Detector):
    """Needs `labels` and `detect(image)`. With `candidates(images)` it is also a surrogate."""

    def __init__(self, name: str, model: Any, hardware: Hardware, labels: list[str] | None) -> None:
        classes = labels or list(getattr(model, "labels", ()))
        if not classes:
            raise TrompeError(
                f"{name} has no `labels`; give it a list of names, or use labels=FILE"
            )
        self.hardware = Hardware(hardware.device)
        self.model: Any = _private(model, hardware.device)
        parts = [self.model, *getattr(self.model, "__dict__", {}).values()]
        weights = [weights_digest(part) for part in parts if isinstance(part, nn.Module)]
        plain = [part for part in parts if isinstance(part, int | float | str | np.ndarray)]
        settings = [p.tobytes().hex() if isinstance(p, np.ndarray) else p for p in plain]
        identity = {"weights": digest(source_hash(model), weights, settings)}
        super().__init__(name, classes, float(getattr(model, "threshold", 0.0)), identity)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        found = self.model.detect(image.copy())
        if isinstance(found, Mapping):
            found = (
                Scene.from_dict(dict(found))
                if "objects" in found
                else (found["boxes"], found["labels"], found["scores"])
            )
        if isinstance(found, Scene):
            found = found.boxes, found.labels, [item.score for item in found.objects]
        if not isinstance(found, tuple | list) or len(found) != 3:
            raise TrompeError("detect(image) must return a Scene, or (boxes, labels, scores)")
        boxes, labels, scores = (
            part.tolist() if isinstance(part, Tensor) else part for part in found
        )
        classes = [self.classes.position(c) if isinstance(c, str) else int(c) for c in labels]
        if not all(0 <= position < len(self.classes) for position in classes):
            raise TrompeError(f"it gave a class outside 0 to {len(self.classes) - 1}")
        scores = np.asarray(scores, dtype=np.float64)
        kept = scores >= threshold
        return Predictions(as_array(boxes)[kept], scores[kept], np.array(classes, np.int64)[kept])

    def build_network(self) -> Network:
        if not hasattr(self.model, "candidates"):
            raise TrompeError("it has no method candidates(images); see docs/detectors.md")
        return _Network(self.model, len(self.classes), self.hardware)


def _private(model: Any, device: torch.device) -> Any:
    """A copy of a module, or of an object with modules among its attributes."""
    if isinstance(model, nn.Module):
        return private_copy(model, device)
    modules = {k: v for k, v in getattr(model, "__dict__", {}).items() if isinstance(v, nn.Module)}
    if not modules:
        return model
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **{k: private_copy(v, device) for k, v in modules.items()})
    return twin


class _Network(Network):
    takes_any_size = True

    def __init__(self, model: Any, classes: int, hardware: Hardware) -> None:
        self.model, self.classes, self.hardware = model, classes, hardware

    def frame(self, height: int, width: int) -> Frame:
        return Frame((height, width), (height, width))

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        with explained("candidates(images) failed"):
            boxes, logits = self.model.candidates((canvases / 255).contiguous())
        if boxes[0].shape[1:] != (4,) or logits[0].shape != (len(boxes[0]), self.classes):
            raise TrompeError(
                f"candidates(images) must return boxes [B,N,4] and logits [B,N,{self.classes}]"
            )
        alone = bool(getattr(self.model, "one_to_one", False))
        return [Candidates(*pair, one_to_one=alone) for pair in zip(boxes, logits, strict=True)]

    def training_loss(self, canvas: Tensor, truth: Truth) -> Tensor:
        if not hasattr(self.model, "training_loss"):
            return super().training_loss(canvas, truth)
        return self.model.training_loss((canvas / 255).contiguous(), *truth)
