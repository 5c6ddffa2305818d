"""A torchvision model as a surrogate."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network, Targets, softmax_log_odds
from trompe.detectors.tuning import freeze, with_norms_folded


class TorchvisionNetwork(Network):
    resizes_in_8_bits = False

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self.hardware = hardware
        noise = torch.rand(1, 3, 288, 288, generator=torch.Generator().manual_seed(0))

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
