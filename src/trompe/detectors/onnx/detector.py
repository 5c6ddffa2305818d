"""An ONNX export as a victim: fed and read as its options say, or else as its family is."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from trompe.detectors.base import Detector, Deviations, Levels, Predictions, Side
from trompe.detectors.classes import checked_classes
from trompe.detectors.hardware import Hardware
from trompe.detectors.onnx.export import Export
from trompe.detectors.onnx.families import FAMILIES, NANODET, PICODET, Channels, Family, Resize
from trompe.detectors.onnx.trial import Trial, crops
from trompe.errors import TrompeError, needs_extra
from trompe.values.images import Image
from trompe.values.labels import COCO_LABELS

if TYPE_CHECKING:
    from trompe.detectors.network import Network, Trainee

_INTERPOLATIONS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_CONVENTIONS = ("pixels", "resize", "fill", "sigmoid", "cell_offset")
_ANY_SPELLING = BeforeValidator(lambda word: str(word).lower().replace("center", "centre"))


class OnnxDetector(Detector):
    """`stated` holds the options that the user gave. They are taken at their word."""

    suffix = ".onnx"

    def __init__(
        self,
        path: Path,
        usual: Family,
        hardware: Hardware,
        labels: list[str] | None,
        stated: dict[str, Any],
    ) -> None:
        family = _with_options(usual, stated)
        export = Export(path, family, stated.get("size"), len(labels or ()), hardware)
        self.export, self.hardware = export, hardware
        settings = {"size": list(export.canvas), "nms": family.nms, "agnostic": family.agnostic}
        identity = {"weights": export.digest(), "family": family.name, **settings}
        super().__init__(
            f"{family.name}:{path}", _classes(export, labels), family.threshold, identity
        )
        self._trial = Trial(export, self.labels)
        if usual in (NANODET, PICODET) and not export.gives_detections:
            usual = self._settle_variant(usual, stated)
        # Only departures are named, so that stating what is usual redoes no stored work.
        for name in _CONVENTIONS:
            if (value := getattr(export.family, name)) != getattr(usual, name):
                self.identity[name] = str(value)
        if not stated.keys() & {"mean", "std"}:
            self._trial.begin(colours_too="channels" not in stated)

    def _settle_variant(self, usual: Family, stated: dict[str, Any]) -> Family:
        """NanoDet, NanoDet-Plus and PicoDet share a head. Returns what its levels alone suggest."""
        export, names = self.export, " ".join(self.export.output_names)
        is_single, from_nanodet = len(export.output_names) == 1, "cls_pred_stride" in names
        if usual is PICODET:
            if from_nanodet:
                raise TrompeError(f"{export.path} has NanoDet's outputs; try nanodet:{export.path}")
            return usual
        from_paddle = ".tmp_" in names
        like_picodet = from_paddle or (
            export.has_four_levels and not is_single and not from_nanodet
        )
        if like_picodet and "cell_offset" not in stated:
            raise TrompeError(
                f"{export.path} has PicoDet's outputs; try picodet:{export.path}, "
                "or if it is a NanoDet, add cell_offset=0.5"
            )
        if is_single:  # NanoDet-Plus writes one output, but so do later exports of NanoDet
            offset = (
                stated["cell_offset"] if "cell_offset" in stated else self._trial.cell_offset(0)
            )
            is_plus = offset == 0 or export.has_four_levels
            resize = stated.get("resize", "stretch" if is_plus else "centre")
            export.family = replace(export.family, cell_offset=offset, resize=resize)
        if not export.has_four_levels:
            return usual
        return replace(usual, cell_offset=0, resize="stretch" if is_single else "centre")

    def check_pixels(self, image: Image) -> str | None:
        trial, pixels = self._trial, self.export.family.pixels
        if not trial.possible:
            return None
        confirmed = [trial.confirms_scale(), trial.confirms_scale(crops(image))]
        if confirmed[0]:
            trial.check_colours(pixels)
        finding = "its objects survive a mirror" if any(confirmed) else "too little is seen to tell"
        return f"{pixels},resize={self.export.family.resize}: {finding}"

    def predict(self, image: Image, threshold: float) -> Predictions:
        self._trial.watch(image)
        family, frame = self.export.family, self.export.frame(*image.shape[:2])
        left, right, top, bottom = frame.padding
        interpolation = _INTERPOLATIONS[family.interpolation]
        picture = cv2.resize(image, frame.size[::-1], interpolation=interpolation)
        picture = cv2.copyMakeBorder(
            picture, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(family.fill,) * 3
        )
        canvas = np.ascontiguousarray(picture.transpose(2, 0, 1)[None], np.float32)
        boxes, scores, classes = self.export.detections(canvas, threshold, family)
        return Predictions(frame.to_image(boxes.astype(np.float64)), scores, classes)

    def build_network(self) -> "Network":
        return self._network(self.hardware, frozen=True)

    def build_trainee(self) -> "Trainee":
        network = self._network(Hardware(self.hardware.device), frozen=False)
        from trompe.detectors.onnx.training import trainee

        return trainee(network, self.export.path)

    def read_weights(self, path: Path) -> str:
        self.export = self.export.reopened(path)
        return self.export.digest()

    def _network(self, hardware: Hardware, frozen: bool) -> "Network":
        with needs_extra("onnx", "an ONNX surrogate"):
            from trompe.detectors.onnx.network import OnnxNetwork

        free_batch = self.hardware.device.type != "cpu"  # no gain on a CPU
        return OnnxNetwork(self.export, self.classes, hardware, free_batch, frozen)


def _with_options(family: Family, stated: dict[str, Any]) -> Family:
    if "cell_offset" in stated and family not in (NANODET, PICODET):
        raise TrompeError(f"cell_offset= is for nanodet: and picodet:, not {family.name}:")
    pixels = family.pixels
    if stated.get("channels", pixels.channels) != pixels.channels:
        pixels = pixels.swapped()
    pixels = replace(pixels, **{key: stated[key] for key in ("mean", "std") if key in stated})
    own = {key: value for key, value in stated.items() if hasattr(family, key)}
    return replace(family, pixels=pixels, **own)


def _classes(export: Export, labels: list[str] | None) -> list[str]:
    count = export.class_count or len(export.names or ()) or None
    names = labels or export.names
    if names is None and count is None:
        raise TrompeError(f"{export.path} does not name its classes; do so with labels=FILE")
    if names is None and count != len(COCO_LABELS):
        raise TrompeError(f"{export.path} has {count} classes; name them with labels=FILE")
    classes = names or list(COCO_LABELS)
    return checked_classes(classes, count or len(classes), str(export.path))


def _loader(family: Family) -> Callable[..., Detector]:
    def load(
        source: str,
        base: Path,
        hardware: Hardware,
        labels: list[str] | None,
        *,
        size: Side | None = None,
        nms: Annotated[float, Field(ge=0, le=1)] | None = None,
        agnostic: bool | None = None,
        channels: Annotated[Channels, _ANY_SPELLING] | None = None,
        mean: Levels | None = None,
        std: Deviations | None = None,
        resize: Annotated[Resize, _ANY_SPELLING] | None = None,
        fill: Annotated[int, Field(ge=0, le=255)] | None = None,
        sigmoid: bool | None = None,
        cell_offset: Annotated[float, Field(ge=0, le=1)] | None = None,
    ) -> Detector:
        given = locals()
        stated = {key: given[key] for key in load.__kwdefaults__ or () if given[key] is not None}
        return OnnxDetector(base / Path(source).expanduser(), family, hardware, labels, stated)

    return load


yolox, yolov5, yolov6, yolov8, yolo26, nanodet, picodet = map(_loader, FAMILIES)
