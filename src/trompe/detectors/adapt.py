"""Finding the adapter for a user's object: a model of a library that we know, or their own."""

import copy
import inspect
from pathlib import Path
from typing import Any

from trompe.detectors.base import Detector
from trompe.detectors.custom import CustomDetector
from trompe.detectors.hardware import Hardware
from trompe.errors import TrompeError, explained
from trompe.files import digest, file_digest
from trompe.spec import Spec, checked_options, load_custom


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
        from trompe.detectors.transformers import TransformersDetector

        if processor is None:
            raise TrompeError(
                "a transformers model needs its image processor: wrap(model, processor)"
            )
        return TransformersDetector(name, model, processor, hardware, labels)
    if "ultralytics" in libraries and hasattr(model, "predictor"):
        from trompe.detectors.ultralytics import UltralyticsDetector

        return UltralyticsDetector(name, model, hardware, labels)
    from trompe.detectors.torchvision.detector import MODELS, TorchvisionDetector

    if isinstance(model, MODELS):
        return TorchvisionDetector(name, model, hardware, labels)
    raise TrompeError("it needs `labels` and a method detect(image); see docs/detectors.md")
