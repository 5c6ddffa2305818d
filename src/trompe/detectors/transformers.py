"""Detectors of transformers: DETR and YOLOS (softmax), RT-DETR and its kin (sigmoid)."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn import functional

from trompe.detectors.base import Detector, Predictions, Side
from trompe.detectors.fast.frozen import freeze, private_copy, with_norms_folded
from trompe.detectors.fast.kernels import quickest_kernels
from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network, Targets, corners, softmax_log_odds
from trompe.detectors.weights import checked_classes, names_in_order, weights_digest
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest
from trompe.storage.hub import load_pretrained
from trompe.values.images import Image

_PROBE_SIDE = 256  # gives two-stage models more cells than they have queries


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    size: Side | None = None,
) -> Detector:
    """`size` replaces the shorter side, or both sides, to which the processor resizes."""
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    folder = base / Path(source).expanduser()
    place = str(folder) if folder.is_dir() else source
    model, report = load_pretrained(AutoModelForObjectDetection, place, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
        raise TrompeError(f"hf:{source} has no weights for {missing[0]}; name a trained detector")
    processor = load_pretrained(AutoImageProcessor, place)
    if size is not None:
        sides = {key: side for key, side in dict(processor.size).items() if side}
        scaled = {key: round(side * size / min(sides.values())) for key, side in sides.items()}
        processor = load_pretrained(AutoImageProcessor, place, size=scaled)
    return TransformersDetector(f"hf:{source}", model, processor, hardware, labels)


class TransformersDetector(Detector):
    def __init__(
        self, name: str, model: Any, processor: Any, hardware: Hardware, labels: list[str] | None
    ) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.processor, self.hardware = processor, hardware
        count = model.config.num_labels
        classes = checked_classes(labels or names_in_order(model.config.id2label), count, name)
        self.takes_any_size = bool(dict(processor.size).get("shortest_edge"))
        with torch.no_grad(), explained(f"{name} fails on its own processor's output"):
            logits = self.probe(self.model)
            self._kernels = quickest_kernels(lambda: self.probe(self.model), logits)
        self.softmax = logits.shape[-1] == count + 1  # one for "no object"
        identity = {"weights": weights_digest(self.model), "resizing": digest(processor.to_dict())}
        super().__init__(name, classes, 0.7 if self.softmax else 0.5, identity)

    def probe(self, model: Any) -> Tensor:
        """The logits for a picture of noise, kept small if the model takes any size."""
        noise = np.random.default_rng(0).integers(0, 256, (_PROBE_SIDE, _PROBE_SIDE, 3), np.uint8)
        return model(**self.inputs(noise, do_resize=not self.takes_any_size)).logits

    def inputs(self, image: Image, **options: Any) -> Any:
        picture = PIL.Image.fromarray(image)
        return self.processor(picture, return_tensors="pt", **options).to(self.hardware.device)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        inputs = self.inputs(image)
        with self._kernels():
            outputs = self.model(**inputs)
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=threshold, target_sizes=[image.shape[:2]]
        )
        return Predictions(*(found[key].cpu().numpy() for key in ("boxes", "scores", "labels")))

    def build_network(self) -> Network:
        return _Network(self)


class _Network(Network):
    antialias = True
    has_attention = True

    def __init__(self, detector: TransformersDetector) -> None:
        self.detector, self.hardware = detector, detector.hardware
        self.model: Any = freeze(with_norms_folded(detector.model, detector.probe), self.hardware)
        # The processor's normalisation is affine, so black and white give all of it.
        black, white = (
            detector.inputs(np.full((32, 32, 3), level, np.uint8))["pixel_values"][:, :, :1, :1]
            for level in (0, 255)
        )
        self.shift, self.scale = black, (white - black) / 255
        self.takes_any_size = detector.takes_any_size
        self._sizes = lru_cache(maxsize=1024)(self._processed_size)

    def _processed_size(self, height: int, width: int) -> tuple[int, int]:
        blank = np.zeros((height, width, 3), np.uint8)
        rows, columns = self.detector.inputs(blank, do_pad=False)["pixel_values"].shape[2:]
        return rows, columns

    def frame(self, height: int, width: int) -> Frame:
        return Frame.stretched(height, width, self._sizes(height, width))

    def _run(self, canvases: Tensor, **extra: Any) -> Any:
        pixels = canvases * self.scale + self.shift
        processor = self.detector.processor
        if getattr(processor, "do_pad", False) and (padded := getattr(processor, "pad_size", None)):
            spare = (0, padded["width"] - pixels.shape[3], 0, padded["height"] - pixels.shape[2])
            if "pixel_mask" in processor.model_input_names:
                extra["pixel_mask"] = functional.pad(torch.ones_like(pixels[:, 0]), spare).long()
            pixels = functional.pad(pixels, spare)
        with self.hardware.autocast():
            return self.model(pixel_values=pixels, **extra)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        outputs = self._run(canvases)
        logits = outputs.logits.float()
        if self.detector.softmax:
            logits = softmax_log_odds(logits)[..., :-1]
        boxes = corners(outputs.pred_boxes.float()) * _extent(canvases)
        return [Candidates(*pair, one_to_one=True) for pair in zip(boxes, logits, strict=True)]

    def training_loss(self, canvas: Tensor, targets: Targets) -> Tensor:
        boxes = targets[0] / _extent(canvas)
        centres = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)
        return self._run(
            canvas, labels=[{"class_labels": targets[1], "boxes": centres}]
        ).loss.float()


def _extent(canvases: Tensor) -> Tensor:
    height, width = canvases.shape[2:]
    return canvases.new_tensor([width, height, width, height])
