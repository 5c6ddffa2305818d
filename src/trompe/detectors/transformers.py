"""Detectors of transformers: DETR and YOLOS (softmax), RT-DETR and its kin (sigmoid)."""

import copy
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn import functional

from trompe.detectors import open_vocabulary
from trompe.detectors.base import Detector, Predictions, Side
from trompe.detectors.classes import checked_classes
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze, private_copy, with_norms_folded
from trompe.detectors.hardware import Hardware
from trompe.detectors.kernels import quickest_kernels
from trompe.detectors.network import (
    Candidates,
    Network,
    Targets,
    softmax_log_odds,
)
from trompe.detectors.pretrained import Pretrained
from trompe.detectors.tensors import as_tensor, resized_tensor, sent
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest
from trompe.storage.hub import load_pretrained
from trompe.values.boxes import to_corners
from trompe.values.images import Image
from trompe.values.labels import tidy_label

_PROBE_SIDE = 256  # gives two-stage models more cells than they have queries


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    size: Side | None = None,
    padded_boxes: bool = True,
) -> Detector:
    """`size` replaces the shorter side, or both sides, to which the processor resizes."""
    from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

    folder = base / Path(source).expanduser()
    place = str(folder) if folder.is_dir() else source
    if load_pretrained(AutoConfig, place).model_type in open_vocabulary.MODEL_TYPES:
        return open_vocabulary.load(f"hf:{source}", place, hardware, labels, size)
    model, report = load_pretrained(AutoModelForObjectDetection, place, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
        raise TrompeError(f"hf:{source} has no weights for {missing[0]}; name a trained detector")
    processor = unscaled = load_pretrained(AutoImageProcessor, place)
    if size is not None:
        sides = {key: side for key, side in dict(processor.size).items() if side}
        shorter, padded = min(sides.values()), _padded_size(processor)
        scaled = {"size": {key: round(side * size / shorter) for key, side in sides.items()}}
        if padded:
            scaled["pad_size"] = {
                "height": round(padded[0] * size / shorter),
                "width": round(padded[1] * size / shorter),
            }
        processor = load_pretrained(AutoImageProcessor, place, **scaled)
    name = f"hf:{source}"
    detector = TransformersDetector(name, model, processor, hardware, labels, padded_boxes)
    detector.saved_processor = unscaled
    return detector


class TransformersDetector(Pretrained):
    """A processor with a `pad_size` trains boxes as shares of the padded canvas. `padded_boxes`
    is false for a model that was given that processor only after its training.
    """

    def __init__(
        self,
        name: str,
        model: Any,
        processor: Any,
        hardware: Hardware,
        labels: list[str] | None,
        padded_boxes: bool = True,
    ) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.processor, self.hardware = processor, hardware
        self.saved_processor, self.saved_dtype = processor, model.dtype
        self.padded = _padded_size(processor)
        sides = dict(processor.size)
        is_filled = self.padded == (sides.get("height"), sides.get("width"))
        self.box_extent = self.padded if padded_boxes and not is_filled else None
        self.takes_any_size = bool(sides.get("shortest_edge"))
        self.resized_size = lru_cache(maxsize=1024)(self._resized_size)
        with torch.no_grad(), explained(f"{name} fails on its own processor's output"):
            outputs = self._on_noise(self.model)
            self._kernels = quickest_kernels(lambda: self.probe(self.model), outputs.logits)
            self.softmax = _takes_softmax(processor, outputs)
        count = outputs.logits.shape[-1] - self.softmax  # one for "no object"
        # By number, as transformers names them: a table may start at 1, or have gaps.
        table = {int(number): label for number, label in model.config.id2label.items()}
        own = [tidy_label(str(table.get(number, "N/A"))) for number in range(count)]
        identity = {"weights": weights_digest(self.model), "resizing": digest(processor.to_dict())}
        if self.box_extent:
            identity["boxes"] = "padded"
        classes = checked_classes(labels or own, count, name)
        super().__init__(name, classes, 0.7 if self.softmax else 0.5, identity)

    def _on_noise(self, model: Any) -> Any:
        """The picture is kept small if the model takes any size."""
        resize = not self.takes_any_size or bool(self.padded)
        return model(**self.inputs(_noise(_PROBE_SIDE), do_resize=resize))

    def probe(self, model: Any) -> Tensor:
        return self._on_noise(model).logits

    def _resized_size(self, height: int, width: int) -> tuple[int, int]:
        blank = np.zeros((height, width, 3), np.uint8)
        rows, columns = self.inputs(blank, do_pad=False)["pixel_values"].shape[2:]
        return rows, columns

    def inputs(self, image: Image, **options: Any) -> Any:
        picture = PIL.Image.fromarray(image)
        return self.processor(picture, return_tensors="pt", **options).to(self.hardware.device)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        inputs = self.inputs(image)
        with self._kernels():
            outputs = self.model(**inputs)
        height, width = extent = image.shape[:2]
        if self.box_extent:
            rows, columns = self.resized_size(height, width)
            extent = height * self.box_extent[0] / rows, width * self.box_extent[1] / columns
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=threshold, target_sizes=[extent]
        )
        return Predictions(*(found[key].cpu().numpy() for key in ("boxes", "scores", "labels")))

    def build_network(self) -> Network:
        model: Any = freeze(with_norms_folded(self.model, self.probe), self.hardware)
        model.loss_function = _finite(model.loss_function)
        return _Network(self, model)

    def around(self, model: Any) -> Network:
        return _Network(self, model)


def _padded_size(processor: Any) -> tuple[int, int] | None:
    padded = getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None)
    return (padded["height"], padded["width"]) if padded else None


def _takes_softmax(processor: Any, outputs: Any) -> bool:
    """Equal logits share a softmax's chance, where a sigmoid gives each nearly all."""
    equal = copy.copy(outputs)
    equal.logits = torch.full_like(outputs.logits, 5)
    (found,) = processor.post_process_object_detection(
        equal, threshold=0.9, target_sizes=[(_PROBE_SIDE,) * 2]
    )
    return not len(found["scores"])


def _noise(side: int) -> Image:
    return np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)


def _finite(loss_function: Callable[..., Any]) -> Callable[..., Any]:
    """Some take log(1 − p) of a chance that rounds to 1, and are then tried again in float64."""

    def widened(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: widened(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [widened(item) for item in value]
        return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value

    def loss(*arguments: Any, **options: Any) -> Any:
        found = loss_function(*arguments, **options)
        if found[0].isfinite():
            return found
        return loss_function(*widened(arguments), **widened(options))

    return loss


class _Network(Network):
    has_attention = proposes_boxes = True

    def __init__(self, detector: TransformersDetector, model: Any) -> None:
        self.detector, self.hardware, self.model = detector, detector.hardware, model
        # The processor's normalisation is affine, so black and white give all of it.
        black, white = (
            detector.inputs(np.full((32, 32, 3), level, np.uint8))["pixel_values"][:, :, :1, :1]
            for level in (0, 255)
        )
        self.shift, self.scale = black, (white - black) / 255
        self.takes_any_size = detector.takes_any_size
        self._learn_resizing()

    def _learn_resizing(self) -> None:
        """From the processor's output, as no setting says that RF-DETR's does not antialias."""
        noise = _noise(round(1.3 * max(self.detector.resized_size(_PROBE_SIDE, _PROBE_SIDE))))
        theirs = (
            self.detector.inputs(noise, do_pad=False)["pixel_values"] - self.shift
        ) / self.scale
        picture = as_tensor(noise, theirs.device).float()

        def error(way: tuple[str, bool]) -> float:
            return float((resized_tensor(picture, theirs.shape[2:], *way) - theirs).abs().mean())

        ways = [(mode, smooth) for mode in ("bilinear", "bicubic") for smooth in (True, False)]
        self.interpolation, self.antialias = min([*ways, ("nearest-exact", False)], key=error)
        self.resizes_in_8_bits = bool((theirs - theirs.round()).abs().mean() < 0.1)

    def frame(self, height: int, width: int) -> Frame:
        return Frame.stretched(height, width, self.detector.resized_size(height, width))

    def _extent(self, canvases: Tensor) -> Tensor:
        """What the model's boxes are shares of."""
        height, width = self.detector.box_extent or canvases.shape[2:]
        return sent([width, height, width, height], canvases.device)

    def _run(self, canvases: Tensor, **extra: Any) -> Any:
        pixels = canvases * self.scale + self.shift
        if padded := self.detector.padded:
            spare = (0, padded[1] - pixels.shape[3], 0, padded[0] - pixels.shape[2])
            if "pixel_mask" in self.detector.processor.model_input_names:
                extra["pixel_mask"] = functional.pad(torch.ones_like(pixels[:, 0]), spare).long()
            pixels = functional.pad(pixels, spare)
        with self.hardware.autocast():
            return self.model(pixel_values=pixels, **extra)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        outputs = self._run(canvases)
        logits = outputs.logits.float()
        if self.detector.softmax:
            logits = softmax_log_odds(logits)[..., :-1]
        boxes = to_corners(outputs.pred_boxes.float()) * self._extent(canvases)
        return [Candidates(*pair, one_to_one=True) for pair in zip(boxes, logits, strict=True)]

    def training_loss(self, canvas: Tensor, targets: Targets) -> Tensor:
        boxes = targets[0] / self._extent(canvas)
        centres = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)
        return self._run(
            canvas, labels=[{"class_labels": targets[1], "boxes": centres}]
        ).loss.float()
