"""A plan in one surrogate's terms."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou, clip_boxes_to_image

from trompe.boxes import iou
from trompe.detectors.surrogate import Surrogate
from trompe.plan import MATCH_IOU, Plan


@dataclass(frozen=True)
class Goal:
    """The objects to show. Those to hide are absent, so whatever is reported there is a stray."""

    boxes: Tensor  # [P,4]
    classes: Tensor  # [P]
    is_victim: Tensor  # [P]
    hidden: Tensor  # [H,4]: victim objects to hide
    reported: Tensor  # [C]: the classes that the detector reports at all
    threshold: float  # as log-odds
    nms: float
    size: tuple[int, int]

    @classmethod
    def of(cls, plan: Plan, surrogate: Surrogate) -> "Goal":
        def tensor(values: object, dtype: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=surrogate.device)

        shown = _to_show(plan, surrogate)
        objects = [plan.objects[index] for index in shown]
        hidden = [index for index in plan.victims if plan.objects[index].label is None]
        score = min(max(surrogate.detector.threshold, 0.01), 0.99)
        return cls(
            tensor(plan.boxes[shown], torch.float32),
            tensor(surrogate.classes.positions(str(item.label) for item in objects), torch.long),
            tensor([item.role == "victim" for item in objects], torch.bool),
            tensor(plan.boxes[hidden], torch.float32),
            surrogate.reported,
            math.log(score / (1 - score)),
            surrogate.network.nms,
            (plan.height, plan.width),
        )

    def overlaps(self, planned: Tensor, boxes: Tensor) -> Tensor:
        """[planned, boxes]: whether a verdict would find the box at the planned one."""
        return box_iou(planned, clip_boxes_to_image(boxes.detach(), self.size)) > MATCH_IOU


def _to_show(plan: Plan, surrogate: Surrogate) -> list[int]:
    """Without the helpers that NMS would merge with another object of their label."""
    overlaps = iou(plan.boxes, plan.boxes) > max(surrogate.network.nms, 0.5)
    shown: list[int] = []
    for index in (*plan.victims, *plan.helpers):
        item = plan.objects[index]
        merged = any(overlaps[index, at] and plan.objects[at].label == item.label for at in shown)
        if item.label in surrogate.classes and not (merged and item.role == "helper"):
            shown.append(index)
    return shown
