"""torchvision's Faster R-CNN, RetinaNet, FCOS and SSD, with published weights or a user's own."""

import copy
from functools import lru_cache, partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection import ssdlite
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d, box_iou

from trompe.detectors.base import Detector, Deviations, Levels, Predictions, Side
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze, private_copy, with_norms_folded
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network, Targets, Trainee, softmax_log_odds
from trompe.detectors.tensors import as_tensor
from trompe.detectors.weights import save_state, weights_digest
from trompe.errors import TrompeError, explained, one_line, suggestion
from trompe.storage.files import require_file
from trompe.values.images import Image

MODELS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)
COCO_CLASSES = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    weights: str | None = None,
    size: Side | None = None,
    mean: Levels | None = None,
    std: Deviations | None = None,
    norm_eps: Annotated[float, Field(ge=0, le=1)] | None = None,
) -> Detector:
    """`size` replaces the shorter side to which the model resizes."""
    known = [name for name in models.list_models(detection) if not name.startswith("keypoint")]
    architecture = source.lower()
    if architecture not in known:
        raise TrompeError(f'no torchvision detector "{source}"{suggestion(source, known)}')
    if size and architecture.startswith("ssd"):
        raise TrompeError(f"{architecture} takes only one size; leave out size=")
    if weights is None:
        with explained(f"cannot download {source} (give your own weights with weights=FILE)"):
            model = models.get_model(architecture, weights="DEFAULT", progress=False)
    else:
        path = base / Path(weights).expanduser()
        state = _read_state(path)
        with explained(f"{path} does not fit {architecture}"):
            model = _with_state(architecture, state)
    if size:
        transform = model.transform
        transform.max_size = round(transform.max_size * size / transform.min_size[-1])
        transform.min_size = (size,)
    if mean:
        model.transform.image_mean = [level / 255 for level in mean]
    if std:
        model.transform.image_std = [level / 255 for level in std]
    for layer in model.modules():
        if norm_eps is not None and isinstance(layer, nn.BatchNorm2d | FrozenBatchNorm2d):
            layer.eps = norm_eps or 1e-30  # some versions of torch refuse 0
    detector = TorchvisionDetector(f"torchvision:{source}", model, hardware, labels)
    stated = {"mean": mean, "std": std, "norm_eps": norm_eps}
    detector.identity |= {key: str(value) for key, value in stated.items() if value is not None}
    return detector


def _read_state(path: Path) -> dict[str, Tensor]:
    require_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        for key in ("model", "state_dict", "model_state_dict"):
            state = state.get(key, state)
        # As DataParallel, torch.compile and Lightning prefix them.
        for prefix in ("module.", "model.", "_orig_mod."):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    except Exception as error:
        if not isinstance(error, UnpicklingError | AttributeError):  # unreadable, or cut short
            raise TrompeError(f"cannot read {path}: {one_line(error)}") from error
        raise TrompeError(
            f"{path} does not load as weights only; "
            "save it with torch.save(model.state_dict(), FILE)"
        ) from error
    return state


def _with_state(architecture: str, state: dict[str, Tensor]) -> Any:
    build = partial(models.get_model, architecture, weights=None, weights_backbone=None)
    with torch.device("meta"):  # only its shapes are wanted
        name, bias = class_bias(build())
    if name not in state:
        raise TrompeError(f"it has no {name}; name the architecture that it was trained with")
    count = len(COCO_CLASSES) * len(state[name]) // len(bias)
    model = build(num_classes=count)
    if architecture.startswith("ssdlite") and not _fits(model.backbone, state):
        _widen_ssdlite(model, count)
    model.load_state_dict(state)
    return model


def _fits(backbone: nn.Module, state: dict[str, Tensor]) -> bool:
    weights = backbone.named_parameters("backbone")
    return all(state.get(name, weight).shape == weight.shape for name, weight in weights)


def _widen_ssdlite(model: Any, count: int) -> None:
    """On a pretrained backbone, which torchvision would download, its last stage is wider."""
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    model.backbone = ssdlite._mobilenet_extractor(
        models.mobilenet_v3_large(norm_layer=norm), 6, norm
    )
    channels = detection._utils.retrieve_out_channels(model.backbone, model.transform.fixed_size)
    anchors = model.anchor_generator.num_anchors_per_location()
    model.head = ssdlite.SSDLiteHead(channels, anchors, count, norm)


class TorchvisionDetector(Detector):
    suffix = ".pth"

    def __init__(self, name: str, model: Any, hardware: Hardware, labels: list[str] | None) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.hardware = hardware
        if isinstance(model, detection.FasterRCNN):
            self._head.mask_roi_pool = self._head.keypoint_roi_pool = None  # boxes only
        own_threshold: Any = self._head.score_thresh
        sizes = [*model.transform.min_size, model.transform.max_size]
        identity = {"weights": weights_digest(self.model), "resizing": sizes}
        threshold = max(0.5, own_threshold)
        super().__init__(name, _classes(model, labels, name), threshold, identity)

    @property
    def _head(self) -> Any:
        return getattr(self.model, "roi_heads", self.model)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        self._head.score_thresh = threshold
        (found,) = self.model([as_tensor(image, self.hardware.device) / 255])
        return Predictions(*(found[key].cpu().numpy() for key in ("boxes", "scores", "labels")))

    def build_network(self) -> Network:
        noise = torch.rand(1, 3, 288, 288, generator=torch.Generator().manual_seed(0))

        def probe(model: Any) -> Tensor:
            levels = _levels(model, noise.to(self.hardware.device))
            return torch.cat([level.flatten() for level in levels])

        model = with_norms_folded(self.model, probe)
        # The heads stay in float32: boxes in bfloat16 would be pixels off.
        heads = {name for name, _ in model.named_modules() if not name.startswith("backbone")}
        return _Network(freeze(model, self.hardware, heads), self.hardware)

    def build_trainee(self) -> Trainee:
        model = copy.deepcopy(self.model)
        return Trainee.of(_Network(model, self.hardware), partial(save_state, model))

    def read_weights(self, path: Path) -> str:
        self.model = copy.deepcopy(self.model)
        self.model.load_state_dict(_read_state(path))
        return weights_digest(self.model)


def class_bias(model: nn.Module) -> tuple[str, Tensor]:
    """The last bias that scores classes, and its name."""
    return [
        (name, bias)
        for name, bias in model.named_parameters()
        if name.endswith("bias") and ("cls_score" in name or "classification_head" in name)
    ][-1]


def _classes(model: Any, labels: list[str] | None, name: str) -> list[str]:
    """Class 0 is the background in a softmax head, and in a sigmoid one that is a label short."""
    count = len(class_bias(model)[1])
    if not isinstance(model, detection.FasterRCNN):
        count //= model.anchor_generator.num_anchors_per_location()[-1]
    classes = labels or COCO_CLASSES
    if len(classes) not in (count, count - 1) or (not labels and len(classes) != count):
        advice = f"{len(labels)} labels are given" if labels else "name them with labels=FILE"
        raise TrompeError(f"{name} has {count} classes, counting the background; {advice}")
    if len(classes) < count or isinstance(model, detection.FasterRCNN | detection.ssd.SSD):
        return ["__background__", *classes[len(classes) - count + 1 :]]
    return classes


class _Network(Network):
    resizes_in_8_bits = False

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self.hardware = hardware
        self.model: Any = model
        self.proposes_boxes = isinstance(model, detection.FasterRCNN)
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
        # With no proposal there would be no gradient, so the whole picture stands in for one.
        proposals = [
            boxes if len(boxes) else boxes.new_tensor([[0, 0, width, height]])
            for boxes, (height, width) in zip(proposals, images.image_sizes, strict=True)
        ]
        pooled = heads.box_roi_pool(features, proposals, images.image_sizes)
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        logits = _without_background(logits)
        boxes = heads.box_coder.decode(offsets, proposals)[range(len(logits)), logits.argmax(1)]
        counts = [len(boxes_of_image) for boxes_of_image in proposals]
        return [
            Candidates(*pair)
            for pair in zip(boxes.split(counts), logits.split(counts), strict=True)
        ]

    def training_loss(self, canvas: Tensor, wanted: Targets) -> Tensor:
        images, features = self._features(canvas)
        targets = [{"boxes": wanted[0], "labels": wanted[1]}]
        model = self.model
        if isinstance(model, detection.FasterRCNN):
            # Only the flags that ask for losses: norms and dropout stay as in inference.
            model.rpn.training = model.roi_heads.training = True
            try:
                proposals, losses = model.rpn(images, features, targets)
                losses |= model.roi_heads(features, proposals, images.image_sizes, targets)[1]
            finally:
                model.rpn.training = model.roi_heads.training = False
            return torch.stack([*losses.values()]).sum()
        levels = list(features.values())
        arguments: list[Any] = [targets, model.head(levels), model.anchor_generator(images, levels)]
        if isinstance(model, detection.FCOS):
            arguments.append([level.shape[2] * level.shape[3] for level in levels])
        elif isinstance(model, detection.ssd.SSD):
            anchors = arguments[2][0]
            unmatched = torch.full((len(anchors),), -1, device=anchors.device)
            overlaps = box_iou(wanted[0], anchors)
            arguments.append([model.proposal_matcher(overlaps) if len(overlaps) else unmatched])
        return torch.stack([*model.compute_loss(*arguments).values()]).sum()


def _levels(model: Any, pixels: Tensor) -> list[Tensor]:
    levels = model.backbone(pixels)
    return [levels] if isinstance(levels, Tensor) else list(levels.values())


def _without_background(logits: Tensor) -> Tensor:
    log_odds = softmax_log_odds(logits)
    return torch.cat([torch.full_like(log_odds[..., :1], -1e4), log_odds[..., 1:]], -1)
