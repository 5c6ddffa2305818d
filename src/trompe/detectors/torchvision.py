"""torchvision's detectors: Faster R-CNN, RetinaNet, FCOS and SSD."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.candidates import Candidates, softmax_log_odds
from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.detectors.surrogate import Network, Truth, as_tensor
from trompe.detectors.tuning import freeze, private_copy, with_norms_folded
from trompe.detectors.weights import checked_classes, weights_digest
from trompe.errors import TrompeError, explained, suggestion
from trompe.files import require_file
from trompe.images import Image

MODELS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)
_COCO_CLASSES = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    weights: str | None = None,
) -> Detector:
    known = [name for name in models.list_models(detection) if not name.startswith("keypoint")]
    if source.lower() not in known:
        raise TrompeError(f'no torchvision detector "{source}"{suggestion(source, known)}')
    if weights is None:
        with explained(f"cannot download {source} (give your own weights with weights=FILE)"):
            model = models.get_model(source, weights="DEFAULT", progress=False)
    else:
        model = _with_weights(source, base / Path(weights).expanduser())
    return TorchvisionDetector(f"torchvision:{source}", model, hardware, labels)


def _with_weights(architecture: str, path: Path) -> nn.Module:
    require_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise TrompeError(
            f"{path} does not load as weights only; save it with torch.save(model.state_dict(), FILE)"
        ) from error
    with explained(f"{path} does not fit {architecture}"):
        for key in ("model", "state_dict", "model_state_dict"):
            state = state.get(key, state)
        state = {key.removeprefix("module."): value for key, value in state.items()}
        options: dict[str, Any] = {"weights": None, "weights_backbone": None}
        model = models.get_model(architecture, **options)
        name, shape = _class_layer(model)
        count = len(_COCO_CLASSES) * state[name].shape[0] // shape
        if count != len(_COCO_CLASSES):
            model = models.get_model(architecture, num_classes=count, **options)
        model.load_state_dict(state)
    return model


def _class_layer(model: nn.Module) -> tuple[str, int]:
    """The last bias that scores classes, and its length."""
    biases = [
        (name, len(bias))
        for name, bias in model.named_parameters()
        if name.endswith("bias") and ("cls_score" in name or "classification_head" in name)
    ]
    return biases[-1]


def _class_count(model: Any) -> int:
    if isinstance(model, detection.FasterRCNN):
        return _class_layer(model)[1]
    return _class_layer(model)[1] // model.anchor_generator.num_anchors_per_location()[-1]


class TorchvisionDetector(Detector):
    def __init__(self, name: str, model: Any, hardware: Hardware, labels: list[str] | None) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.hardware = hardware
        count = _class_count(model)
        if labels is None and count != len(_COCO_CLASSES):
            raise TrompeError(f"{name} has {count} classes; name them with labels=FILE")
        classes = labels or _COCO_CLASSES
        if len(classes) == count - 1 or isinstance(model, detection.FasterRCNN | detection.ssd.SSD):
            classes = ["__background__", *classes[len(classes) == count :]]
        sizes = [*model.transform.min_size, model.transform.max_size]
        identity = {"weights": weights_digest(self.model), "resizing": sizes}
        super().__init__(name, checked_classes(classes, count, name), 0.5, identity)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        (found,) = self.model([as_tensor(image, self.hardware.device) / 255])
        kept = found["scores"] > threshold
        return Predictions(
            *(found[key][kept].cpu().numpy() for key in ("boxes", "scores", "labels"))
        )

    def build_network(self) -> Network:
        return _Network(self.model, self.hardware)


class _Network(Network):
    resizes_in_8_bits = False

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self.hardware = hardware
        noise = torch.rand(2, 3, 320, 320, generator=torch.Generator().manual_seed(0))

        def probe(copy: Any) -> Tensor:
            return torch.cat(
                [level.flatten() for level in _levels(copy, noise.to(hardware.device))]
            )

        self.model: Any = with_norms_folded(model, probe)
        # The heads stay in float32: boxes in bfloat16 would be pixels off.
        heads = {name for name, _ in self.model.named_modules() if not name.startswith("backbone")}
        freeze(self.model, hardware, exact=heads)
        self.takes_any_size = model.transform.fixed_size is None
        self.nms = getattr(model, "roi_heads", model).nms_thresh
        self._sizes = lru_cache(maxsize=1024)(self._transformed_size)

    def _transformed_size(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.model.transform.resize(torch.zeros(1, height, width))[0].shape[1:]
        return rows, columns

    def frame(self, height: int, width: int) -> Frame:
        return Frame.stretched(height, width, self._sizes(height, width))

    def _features(self, canvases: Tensor) -> tuple[ImageList, dict[str, Tensor]]:
        transform = self.model.transform
        pixels = [transform.normalize(canvas / 255) for canvas in canvases]
        sizes = [(canvas.shape[1], canvas.shape[2]) for canvas in canvases]
        images = ImageList(transform.batch_images(pixels, transform.size_divisible), sizes)
        with self.hardware.autocast():
            levels = self.model.backbone(images.tensors)
        levels = {"0": levels} if isinstance(levels, Tensor) else levels
        return images, {name: level.float() for name, level in levels.items()}

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        images, features = self._features(canvases)
        if isinstance(self.model, detection.FasterRCNN):
            return self._two_stage(images, features)
        outputs = self.model.head(list(features.values()))
        anchors = self.model.anchor_generator(images, list(features.values()))
        logits, coder = outputs["cls_logits"], self.model.box_coder
        decode = coder.decode if isinstance(self.model, detection.FCOS) else coder.decode_single
        if isinstance(self.model, detection.FCOS):
            log_sigmoid = nn.functional.logsigmoid
            log_scores = (log_sigmoid(logits) + log_sigmoid(outputs["bbox_ctrness"])) / 2
            logits = log_scores - (-log_scores.clamp(max=-1e-7).expm1()).log()
        elif isinstance(self.model, detection.ssd.SSD):
            logits = _without_background(logits)
        return [
            Candidates(decode(offsets, image_anchors), image_logits)
            for offsets, image_anchors, image_logits in zip(
                outputs["bbox_regression"], anchors, logits, strict=True
            )
        ]

    def _two_stage(self, images: ImageList, features: dict[str, Tensor]) -> list[Candidates]:
        heads = self.model.roi_heads
        with torch.no_grad():
            proposals, _ = self.model.rpn(images, features)
        pooled = heads.box_roi_pool(features, proposals, images.image_sizes)
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        logits = _without_background(logits)
        boxes = heads.box_coder.decode(offsets, proposals)[range(len(logits)), logits.argmax(1)]
        counts = [len(boxes_of_image) for boxes_of_image in proposals]
        return [
            Candidates(*pair)
            for pair in zip(boxes.split(counts), logits.split(counts), strict=True)
        ]

    def training_loss(self, canvas: Tensor, truth: Truth) -> Tensor:
        images, features = self._features(canvas)
        targets = [{"boxes": truth[0], "labels": truth[1]}]
        model = self.model
        if isinstance(model, detection.FasterRCNN):
            # Only the flags that ask for losses: norms and dropout stay as in inference.
            model.rpn.training = model.roi_heads.training = True
            try:
                proposals, losses = model.rpn(images, features, targets)
                losses |= model.roi_heads(features, proposals, images.image_sizes, targets)[1]
            finally:
                model.rpn.training = model.roi_heads.training = False
            return sum(losses.values())
        levels = list(features.values())
        arguments: list[Any] = [targets, model.head(levels), model.anchor_generator(images, levels)]
        if isinstance(model, detection.FCOS):
            arguments.append([level.shape[2] * level.shape[3] for level in levels])
        elif isinstance(model, detection.ssd.SSD):
            anchors = arguments[2][0]
            unmatched = torch.full((len(anchors),), -1, device=anchors.device)
            overlaps = box_iou(truth[0], anchors)
            arguments.append([model.proposal_matcher(overlaps) if len(overlaps) else unmatched])
        return sum(model.compute_loss(*arguments).values())


def _levels(model: Any, pixels: Tensor) -> list[Tensor]:
    levels = model.backbone(pixels)
    return [levels] if isinstance(levels, Tensor) else list(levels.values())


def _without_background(logits: Tensor) -> Tensor:
    log_odds = softmax_log_odds(logits)
    return torch.cat([torch.full_like(log_odds[..., :1], -1e4), log_odds[..., 1:]], -1)
