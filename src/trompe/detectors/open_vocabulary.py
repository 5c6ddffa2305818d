"""Detectors of transformers that take their labels as text: OWL-ViT, OWLv2 and Grounding DINO."""

import copy
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from transformers.image_utils import SizeDict

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze, private_copy
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network
from trompe.detectors.pretrained import Pretrained
from trompe.detectors.tensors import sent
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError
from trompe.storage.digests import digest
from trompe.storage.hub import load_pretrained
from trompe.values.boxes import to_corners
from trompe.values.images import Image
from trompe.values.labels import COCO_LABELS

MODEL_TYPES = ("owlvit", "owlv2", "grounding-dino", "mm-grounding-dino")

# From a model and its pixels to logits [B,N,labels] and boxes [B,N,4], as (cx, cy, w, h) in shares.
Head = Callable[[Any, Tensor], tuple[Tensor, Tensor]]


def load(
    name: str, place: str, hardware: Hardware, labels: list[str] | None, size: int | None
) -> Detector:
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    model = load_pretrained(AutoModelForZeroShotObjectDetection, place)
    processor = load_pretrained(AutoProcessor, place)
    return OpenVocabularyDetector(name, model, processor, hardware, labels, size)


class OpenVocabularyDetector(Pretrained):
    """As in the library's own inference, each box takes its best label, and there is no NMS."""

    def __init__(
        self,
        name: str,
        model: Any,
        processor: Any,
        hardware: Hardware,
        labels: list[str] | None,
        size: int | None = None,
    ) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.processor, self.hardware = processor.image_processor, hardware
        self.saved_processor, self.saved_dtype = processor, model.dtype
        self.is_owl = model.config.model_type.startswith("owl")
        self.pads_to_square = model.config.model_type == "owlv2" and self.processor.do_pad
        sides = {key: side for key, side in dict(self.processor.size).items() if side}
        if size and self.is_owl and size % (patch := model.config.vision_config.patch_size):
            raise TrompeError(f"{name} takes a size that is a multiple of {patch}, so not {size}")
        scale = size / min(sides.values()) if size else 1
        self.size = {key: round(side * scale) for key, side in sides.items()}
        classes = labels or list(COCO_LABELS)
        phrases = [re.sub(r"[\s_.]+", " ", label).strip().lower() for label in classes]
        with torch.no_grad():
            head = _owl_head if self.is_owl else _grounding_head
            self.head = head(self.model, processor.tokenizer, phrases)
        resizing = digest(self.processor.to_dict(), self.size)
        identity = {"weights": weights_digest(self.model), "resizing": resizing}
        super().__init__(name, classes, 0.1 if self.is_owl else 0.25, identity)

    def pixels(self, image: Image) -> Tensor:
        inputs = self.processor(PIL.Image.fromarray(image), size=self.size, return_tensors="pt")
        return inputs["pixel_values"].to(self.hardware.device)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        logits, centres = self.head(self.model, self.pixels(image))
        scores, classes = logits[0].sigmoid().max(1)
        height, width = [max(image.shape[:2])] * 2 if self.pads_to_square else image.shape[:2]
        boxes = to_corners(centres[0]) * centres.new_tensor([width, height, width, height])
        kept = scores > threshold
        return Predictions(*(part[kept].cpu().numpy() for part in (boxes, scores, classes)))

    def build_network(self) -> Network:
        return _Network(self, freeze(copy.deepcopy(self.model), self.hardware))

    def around(self, model: Any) -> Network:
        return _Network(self, model)


def _owl_head(model: Any, tokenizer: Any, phrases: list[str]) -> Head:
    """The labels are embedded once, where the library would do so for every image."""
    longest = model.config.text_config.max_position_embeddings
    prompts = [f"a photo of a {phrase}" for phrase in phrases]
    tokens = tokenizer(prompts, padding="max_length", truncation=True, max_length=longest)
    text = {key: torch.tensor(tokens[key], device=model.device) for key in tokens}
    towers = getattr(model, model.config.model_type)
    queries = towers.text_projection(towers.text_model(**text)[1])

    def head(model: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        resized = {*pixels.shape[2:]} != {model.config.vision_config.image_size}
        grid = model.image_embedder(pixels, interpolate_pos_encoding=resized)[0]
        cells = grid.flatten(1, 2)
        logits = model.class_predictor(cells, queries.expand(len(pixels), -1, -1))[0]
        return logits, model.box_predictor(cells, grid, interpolate_pos_encoding=resized)

    return head


def _grounding_head(model: Any, tokenizer: Any, phrases: list[str]) -> Head:
    """The labels make one caption, and each has the best score of its own tokens."""
    tokens = tokenizer(". ".join(phrases) + ".", return_tensors="pt").to(model.device)
    ids = tokens["input_ids"][0]
    if len(ids) > (longest := model.config.max_text_len):
        raise TrompeError(f"the labels take {len(ids)} tokens, and the model reads {longest}")
    is_stop = ids == tokenizer.convert_tokens_to_ids(".")
    owners = is_stop.cumsum(0).masked_fill(is_stop, -1)[1:-1]
    own = owners == torch.arange(len(phrases), device=ids.device)[:, None]  # [labels, tokens]

    def head(model: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        text = {key: value.expand(len(pixels), -1) for key, value in tokens.items()}
        outputs = model(pixel_values=pixels, **text)
        logits = outputs.logits[..., 1 : len(ids) - 1]
        return torch.stack([logits[..., row].amax(-1) for row in own], -1), outputs.pred_boxes

    return head


class _Network(Network):
    has_attention = antialias = takes_any_size = one_label_a_box = True

    def __init__(self, detector: OpenVocabularyDetector, model: Any) -> None:
        self.detector, self.hardware, self.model = detector, detector.hardware, model
        self.proposes_boxes = not detector.is_owl
        # The processor's normalisation is affine, so black and white give all of it.
        black, white = (
            detector.pixels(np.full((32, 32, 3), level, np.uint8))[:, :, :1, :1]
            for level in (0, 255)
        )
        self.shift, self.scale = black, (white - black) / 255
        self.interpolation = "bicubic" if detector.processor.resample == 3 else "bilinear"
        self._canvas = lru_cache(maxsize=1024)(self._processed_size)

    def _processed_size(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.detector.pixels(np.zeros((height, width, 3), np.uint8)).shape[2:]
        return rows, columns

    def frame(self, height: int, width: int) -> Frame:
        if self.detector.pads_to_square:
            return Frame((height, width), (max(height, width),) * 2)
        return Frame.stretched(height, width, self._canvas(height, width))

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        pixels = canvases * self.scale + self.shift
        if self.detector.pads_to_square:  # it blurs in a way of its own, which has a gradient
            pixels = self.detector.processor.resize(pixels, SizeDict(**self.detector.size))
        with self.hardware.autocast():
            logits, centres = self.detector.head(self.model, pixels)
        boxes = to_corners(centres.float()) * sent([*canvases.shape[:1:-1]] * 2, canvases.device)
        return [
            Candidates(*pair, one_to_one=True) for pair in zip(boxes, logits.float(), strict=True)
        ]
