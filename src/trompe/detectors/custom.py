"""A user's own object as a detector: a model of a library that we know, or any with `detect`."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.classes import checked_classes, names_in_order
from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network, Targets, Trainee
from trompe.detectors.weights import save_state, weights_digest
from trompe.errors import TrompeError, explained
from trompe.plugins.fingerprint import named_files
from trompe.plugins.loading import Spec, checked_options, load_custom
from trompe.storage.digests import digest
from trompe.values.boxes import as_array
from trompe.values.images import Image
from trompe.values.labels import Labels
from trompe.values.scene import Scene, checked_box

_PARTS = ("boxes", "labels", "scores")


class CustomDetector(Detector):
    """With `candidates(images)` it is also a surrogate.

    Its modules keep their device and precision, as only its own code knows what it feeds them.
    """

    suffix = ".pth"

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
        weights = digest(_class_source(model), [*map(weights_digest, modules)], settings)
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

    def build_trainee(self) -> Trainee:
        network = self.build_network()
        network.model = _private(self.model)
        module = _as_one_module(network.model)
        return Trainee(network, dict(module.named_parameters()), partial(save_state, module))

    def read_weights(self, path: Path) -> str:
        self.model = _private(self.model)
        module = _as_one_module(self.model)
        module.load_state_dict(torch.load(path, weights_only=True))
        return digest(self.identity["weights"], weights_digest(module))


def _modules(model: Any) -> dict[str, nn.Module]:
    return {k: v for k, v in getattr(model, "__dict__", {}).items() if isinstance(v, nn.Module)}


def _as_one_module(model: Any) -> nn.Module:
    """Itself, or the one module among its attributes, or several under their names."""
    if isinstance(model, nn.Module):
        return model
    modules = _modules(model)
    return next(iter(modules.values())) if len(modules) == 1 else nn.ModuleDict(modules)


def _class_source(model: Any) -> str:
    try:
        return digest(inspect.getsource(type(model)))
    except (OSError, TypeError):
        return digest(type(model).__qualname__)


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
    if not (modules := _modules(model)):
        return model
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **{key: _private(module) for key, module in modules.items()})
    return twin


class _Network(Network):
    takes_any_size = True

    def __init__(self, model: Any, classes: int, hardware: Hardware) -> None:
        self.model: Any = model
        self.classes, self.hardware = classes, hardware
        self.one_label_a_box = bool(getattr(model, "one_to_one", False))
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

    def training_loss(self, canvas: Tensor, targets: Targets) -> Tensor:
        if not hasattr(self.model, "training_loss"):
            return super().training_loss(canvas, targets)
        return self.model.training_loss((canvas / 255).contiguous(), *targets)


def load(spec: Spec, base: Path, hardware: Hardware, labels: list[str] | None) -> Detector:
    """A class or function is called with the options. Anything else is the detector itself."""
    thing, source = load_custom(spec.name, base)
    if inspect.isclass(thing) or inspect.isroutine(thing):
        options = checked_options(thing, spec.options, spec.name)
        with explained(f"{spec.name} failed to make a detector"):
            if "device" in inspect.signature(thing).parameters:
                options.setdefault("device", str(hardware.device))
            thing = thing(**options)
    elif spec.options:
        raise TrompeError(f"{spec.name} is not a class or function, so it takes no options")
    model, processor = thing if isinstance(thing, tuple) and len(thing) == 2 else (thing, None)
    detector = adapt(model, processor, spec.name, hardware, labels)
    settings = {key: (named_files([v], base) or [v])[0] for key, v in spec.options.items()}
    weights = digest(detector.identity["weights"], source, settings)
    detector.identity = {**detector.identity, "source_hash": source, "weights": weights}
    return detector


def adapt(
    model: Any, processor: Any, name: str, hardware: Hardware, labels: list[str] | None
) -> Detector:
    if isinstance(model, Detector):
        if labels:
            raise TrompeError(f"{model.name} is loaded already; give labels= where you load it")
        return copy.copy(model)
    with explained(f"cannot use {name}"):
        return _by_library(model, processor, name, hardware, labels)


def _by_library(
    model: Any, processor: Any, name: str, hardware: Hardware, labels: list[str] | None
) -> Detector:
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if hasattr(model, "detect"):
        return CustomDetector(name, model, hardware, labels)
    if "transformers" in libraries:
        from trompe.detectors.open_vocabulary import MODEL_TYPES, OpenVocabularyDetector
        from trompe.detectors.transformers import TransformersDetector

        if processor is None:
            raise TrompeError(
                "a transformers model needs its image processor: wrap(model, processor)"
            )
        is_open = model.config.model_type in MODEL_TYPES
        return (OpenVocabularyDetector if is_open else TransformersDetector)(
            name, model, processor, hardware, labels
        )
    if "ultralytics" in libraries and hasattr(model, "predictor"):
        from trompe.detectors.ultralytics import UltralyticsDetector

        return UltralyticsDetector(name, model, hardware, labels)
    from trompe.detectors.torchvision import MODELS, TorchvisionDetector

    if isinstance(model, MODELS):
        return TorchvisionDetector(name, model, hardware, labels)
    raise TrompeError("it needs `labels` and a method detect(image); see docs/detectors.md")
