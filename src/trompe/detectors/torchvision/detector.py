"""A torchvision architecture as a victim, with its published weights or a user's own."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection import ssdlite

from trompe.detectors.base import Detector, Predictions, Side
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Network
from trompe.detectors.surrogate import as_tensor
from trompe.detectors.torchvision.network import TorchvisionNetwork
from trompe.detectors.tuning import private_copy
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained, suggestion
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
    return TorchvisionDetector(f"torchvision:{source}", model, hardware, labels)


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
    with torch.random.fork_rng([]):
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
    def __init__(self, name: str, model: Any, hardware: Hardware, labels: list[str] | None) -> None:
        self.model: Any = private_copy(model, hardware.device)
        self.hardware = hardware
        self._head: Any = getattr(self.model, "roi_heads", self.model)
        if isinstance(model, detection.FasterRCNN):
            self._head.mask_roi_pool = self._head.keypoint_roi_pool = None  # boxes only
        own_threshold: Any = self._head.score_thresh
        sizes = [*model.transform.min_size, model.transform.max_size]
        identity = {"weights": weights_digest(self.model), "resizing": sizes}
        threshold = max(0.5, own_threshold)
        super().__init__(name, _classes(model, labels, name), threshold, identity)

    @torch.no_grad()
    def predict(self, image: Image, threshold: float) -> Predictions:
        self._head.score_thresh = threshold
        (found,) = self.model([as_tensor(image, self.hardware.device) / 255])
        return Predictions(*(found[key].cpu().numpy() for key in ("boxes", "scores", "labels")))

    def build_network(self) -> Network:
        return TorchvisionNetwork(self.model, self.hardware)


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
