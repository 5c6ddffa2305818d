"""A detector's differentiable side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from trompe.detectors.base import Detector
from trompe.detectors.filters import filtered
from trompe.detectors.frame import Frame
from trompe.detectors.network import Candidates, Network
from trompe.detectors.tensors import resized_tensor, sent
from trompe.errors import explained
from trompe.values.boxes import Floats, as_array
from trompe.values.images import Image
from trompe.values.labels import Labels
from trompe.values.plan import Plan
from trompe.values.scene import Scene


@dataclass(frozen=True)
class Surrogate:
    """Images are float tensors [3,H,W], RGB, 0 to 255, of any sizes."""

    detector: Detector
    network: Network

    @classmethod
    def of(cls, detector: Detector) -> "Surrogate":
        with explained(f"{detector.name} cannot be a surrogate"):
            return cls(detector, detector.network())

    @property
    def classes(self) -> Labels:
        """The label of each column of the logits."""
        return self.detector.classes

    @property
    def device(self) -> torch.device:
        return self.network.hardware.device

    @cached_property
    def reported(self) -> Tensor:
        """[C]: the columns that the detector reports."""
        flags = [label in self.detector.labels for label in self.classes]
        return sent(flags, self.device, torch.bool)

    def detect(self, image: Image) -> Scene:
        return self.detector.detect(image)

    def candidates(self, images: Sequence[Tensor]) -> list[Candidates]:
        """For each image, in its own pixels and unclipped. Canvases of one size make a batch."""
        seen = [self.filtered(image) for image in images]
        frames = [self.network.frame(*image.shape[1:]) for image in seen]
        found: dict[int, Candidates] = {}
        for canvas in dict.fromkeys(frame.canvas for frame in frames):
            group = [index for index, frame in enumerate(frames) if frame.canvas == canvas]
            each = [self.canvas(seen[index], frames[index]) for index in group]
            canvases = torch.cat(each) if each[1:] else each[0]
            for index, candidates in zip(group, self.network(canvases), strict=True):
                frame, stretch = frames[index], _stretch(images[index], seen[index])
                offset, scale = sent(np.array([frame.offset, stretch * frame.scale]), self.device)
                found[index] = replace(candidates, boxes=(candidates.boxes - offset) / scale)
        return [found[index] for index in range(len(images))]

    def filtered(self, image: Tensor) -> Tensor:
        return reduce(filtered, self.detector.filters, image)

    def canvas(self, image: Tensor, frame: Frame) -> Tensor:
        """A differentiable copy of the detector's resizing and padding, [1,3,H,W]."""
        picture, network = image.to(self.device), self.network
        if picture.shape[1:] != frame.size:
            picture = resized_tensor(picture, frame.size, network.interpolation, network.antialias)
            if network.resizes_in_8_bits:
                picture.detach().round_().clamp_(0, 255)  # which the gradient does not see
        if frame.size == frame.canvas:
            return picture[None]
        left, _, top, _ = frame.padding
        canvas = sent(network.fill, self.device).repeat(*frame.canvas, 1).permute(2, 0, 1)
        canvas[:, top : top + frame.size[0], left : left + frame.size[1]] = picture
        return canvas[None]

    def training_loss(self, image: Tensor, plan: Plan) -> Tensor:
        """The loss that the detector was trained with, with the plan as ground truth."""
        seen = self.filtered(image)
        frame = self.network.frame(*seen.shape[1:])
        shown = [item for item in plan.objects if item.label in self.classes]
        boxes = frame.to_canvas(as_array([item.box for item in shown]) * _stretch(image, seen))
        classes = self.classes.positions(str(item.label) for item in shown)
        targets = sent(boxes, self.device), sent(classes, self.device, torch.long)
        return self.network.training_loss(self.canvas(seen, frame), targets)


def _stretch(image: Tensor, seen: Tensor) -> Floats:
    """By how much the filters have multiplied a box's corners."""
    return np.array([seen.shape[2] / image.shape[2], seen.shape[1] / image.shape[1]] * 2)
