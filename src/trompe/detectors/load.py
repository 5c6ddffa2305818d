"""From one string, or from a model in memory, to a detector."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from trompe.detectors.base import Detector, Filter
from trompe.detectors.classes import read_labels
from trompe.detectors.hardware import Hardware, Precision
from trompe.errors import TrompeError, suggestion
from trompe.plugins.fingerprint import fingerprint
from trompe.plugins.loading import Spec, checked_options, imported, load_plugin
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.storage.validation import tidy_key, validated
from trompe.values.images import load_image

FAMILIES = {
    "hf": "trompe.detectors.transformers:load",
    "timm": "trompe.detectors.backbone:load",
    "torchvision": "trompe.detectors.torchvision:load",
    "ultralytics": "trompe.detectors.ultralytics:load",
    "yolox": "trompe.detectors.onnx.detector:yolox",
    "nanodet": "trompe.detectors.onnx.detector:nanodet",
    "yolov5": "trompe.detectors.onnx.detector:yolov5",
    "picodet": "trompe.detectors.onnx.detector:picodet",
    "yolov6": "trompe.detectors.onnx.detector:yolov6",
    "yolov8": "trompe.detectors.onnx.detector:yolov8",
    "yolo11": "trompe.detectors.onnx.detector:yolov8",
    "yolo26": "trompe.detectors.onnx.detector:yolo26",
}


@dataclass(frozen=True)
class _CommonOptions:
    name: str | int | float | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    labels: str | Path | list[str] | None = None
    jpeg: Annotated[int, Field(ge=1, le=100)] | None = None
    preprocess: Any = None
    precision: Precision = "auto"


def load_detector(
    given: str | Detector, *, device: str | None = None, base: Path = Path(), **options: Any
) -> Detector:
    """`family:source,key=value`. Options may also be keywords, and paths are relative to `base`."""
    if isinstance(given, Detector) and not options:
        return given
    if not isinstance(given, str):
        return wrap(given, device=device, **options)
    spec = Spec.parse(given).with_options(**options)
    shared = {
        k: v for k, v in spec.options.items() if tidy_key(k) in _CommonOptions.__annotations__
    }
    own = {key: value for key, value in spec.options.items() if key not in shared}
    common = validated(_CommonOptions, {tidy_key(k): v for k, v in shared.items()}, spec.name)
    family, _, source = spec.name.partition(":")
    family = family.strip().lower()
    if not source or (family not in FAMILIES and not spec.is_custom):
        hint = suggestion(family, [*FAMILIES, "python"])
        raise TrompeError(f'"{given}" is not FAMILY:SOURCE, such as yolox:model.onnx{hint}')

    hardware = Hardware(device, common.precision)
    labels = _names(common.labels, base)
    if spec.is_custom:
        from trompe.detectors import custom

        detector = custom.load(Spec(spec.name, own), base, hardware, labels)
    else:
        loader = imported(FAMILIES[family])
        own = {tidy_key(key): value for key, value in own.items()}
        for key in own.keys() - (known := set(loader.__kwdefaults__ or ())):
            hint = suggestion(key, [*known, *_CommonOptions.__annotations__])
            raise TrompeError(f'{spec.name} has no option "{key}"{hint}')
        own = checked_options(loader, own, spec.name)
        torch = sys.modules.get("torch")  # new layers draw weights from the caller's generator
        with torch.random.fork_rng([]) if torch else nullcontext():
            detector = loader(source.strip(), base, hardware, labels, **own)
    detector.name = given.strip() + f",name={options.get('name')}" * ("name" in options)
    return _finished(detector, common, base)


def wrap(
    model: Any,
    processor: Any = None,
    *,
    labels: PathLike | Sequence[str] | None = None,
    name: str | None = None,
    device: str | None = None,
    **options: Any,
) -> Detector:
    """A detector from a model in memory: transformers (with its processor), torchvision,
    Ultralytics, or your own. It works on a copy, so the model stays as it is.
    """
    from trompe.detectors import custom

    name = name or type(model).__name__
    for key in options.keys() - _CommonOptions.__annotations__.keys():
        raise TrompeError(
            f'wrap has no option "{key}"{suggestion(key, _CommonOptions.__annotations__)}'
        )
    common = validated(_CommonOptions, {**options, "labels": labels}, name)
    hardware = Hardware(device, common.precision)
    detector = custom.adapt(model, processor, name, hardware, _names(common.labels, Path()))
    if isinstance(detector, custom.CustomDetector) and not isinstance(model, Detector):
        detector.in_memory = fingerprint(model)
    return _finished(detector, common, Path())


def _names(labels: str | Path | list[str] | None, base: Path) -> list[str] | None:
    if labels is None or isinstance(labels, list):
        return labels
    return read_labels(base / Path(labels).expanduser())


def _finished(detector: Detector, common: _CommonOptions, base: Path) -> Detector:
    if common.threshold is not None:
        detector.threshold = common.threshold
    if common.jpeg is not None:
        detector = detector.behind_jpeg(common.jpeg)
    if common.preprocess is not None:
        clean = load_plugin("preprocess", common.preprocess, {}, base)
        detector = detector.behind(
            Filter(
                lambda image: load_image(clean(image.copy())), True, clean.traits.differentiable
            ),
            preprocess=digest(clean.source_hash, clean.options),
        )
    return detector
