"""A detector's differentiable side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor
from torch.nn import functional

from trompe.detectors.base import Detector
from trompe.detectors.filters import filtered
from trompe.detectors.frame import Frame
from trompe.detectors.network import Candidates, Network
from trompe.errors import explained
from trompe.values.boxes import as_array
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
        return torch.tensor(flags, device=self.device)

    def detect(self, image: Image) -> Scene:
        return self.detector.detect(image)

    def candidates(self, images: Sequence[Tensor]) -> list[Candidates]:
        """For each image, in its own pixels and unclipped. Canvases of one size make a batch."""
        seen = [self.filtered(image) for image in images]
        frames = [self.network.frame(*image.shape[1:]) for image in seen]
        found: dict[int, Candidates] = {}
        for canvas in dict.fromkeys(frame.canvas for frame in frames):
            group = [index for index, frame in enumerate(frames) if frame.canvas == canvas]
            canvases = torch.cat([self.canvas(seen[index], frames[index]) for index in group])
            for index, candidates in zip(group, self.network(canvases), strict=True):
                height, width = images[index].shape[1:]
                new = candidates.boxes.new_tensor
                boxes = (candidates.boxes - new(frames[index].offset)) / new(frames[index].scale)
                boxes = boxes * new(
                    [width / seen[index].shape[2], height / seen[index].shape[1]] * 2
                )
                found[index] = replace(candidates, boxes=boxes)
        return [found[index] for index in range(len(images))]

    def filtered(self, image: Tensor) -> Tensor:
        return reduce(filtered, self.detector.filters, image)

    def canvas(self, image: Tensor, frame: Frame) -> Tensor:
        """A differentiable copy of the detector's resizing and padding, [1,3,H,W]."""
        picture = image[None].to(self.device)
        if picture.shape[2:] != frame.size:
            picture = functional.interpolate(
                picture,
                frame.size,
                mode=self.network.interpolation,
                antialias=self.network.antialias,
            )
            if self.network.resizes_in_8_bits:
                picture = picture + (picture.round().clamp(0, 255) - picture).detach()
        if frame.size == frame.canvas:
            return picture
        fill = picture.new_tensor(self.network.fill)[:, None, None]
        return functional.pad(picture - fill, frame.padding) + fill

    def training_loss(self, image: Tensor, plan: Plan) -> Tensor:
        """The loss that the detector was trained with, with the plan as ground truth."""
        seen = self.filtered(image)
        frame = self.network.frame(*seen.shape[1:])
        shown = [item for item in plan.objects if item.label in self.classes]
        stretch = [seen.shape[2] / image.shape[2], seen.shape[1] / image.shape[1]] * 2
        boxes = frame.to_canvas(as_array([item.box for item in shown]) * stretch)
        classes = self.classes.positions(str(item.label) for item in shown)
        targets = (
            torch.tensor(boxes, dtype=torch.float32, device=self.device),
            torch.tensor(classes, dtype=torch.long, device=self.device),
        )
        return self.network.training_loss(self.canvas(seen, frame), targets)
