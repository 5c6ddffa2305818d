"""A torchvision model as a victim."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.hardware import Hardware
from trompe.detectors.surrogate import Network, as_tensor
from trompe.detectors.torchvision.network import TorchvisionNetwork
from trompe.detectors.tuning import private_copy
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError
from trompe.images import Image

MODELS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)
COCO_CLASSES = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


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
