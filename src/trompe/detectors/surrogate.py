"""A detector's differentiable side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trompe.boxes import as_array
from trompe.detectors.base import Detector
from trompe.detectors.candidates import Candidates
from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.errors import TrompeError
from trompe.images import Image
from trompe.labels import Labels
from trompe.plan import Plan
from trompe.scene import Scene

Truth = tuple[Tensor, Tensor]  # boxes [N,4] in canvas pixels, and classes [N]


class Network:
    """A family's private copy of its model. Canvases are [B,3,H,W], RGB, 0 to 255."""

    hardware: Hardware
    fill: tuple[float, float, float] = (0.0, 0.0, 0.0)
    antialias = False
    has_attention = False
    resizes_in_8_bits = True
    takes_any_size = False
    nms = 0.5  # the overlap from which two boxes of one label are reported as one

    def frame(self, height: int, width: int) -> Frame:
        raise NotImplementedError

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        """Candidates for each canvas, in its pixels."""
        raise NotImplementedError

    def training_loss(self, canvas: Tensor, truth: Truth) -> Tensor:
        raise TrompeError("it has no training loss; leave out --loss native")


@dataclass(frozen=True)
class Surrogate:
    """Images are float tensors [3,H,W], RGB, 0 to 255, of any sizes."""

    detector: Detector
    network: Network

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
        seen = [self._filtered(image) for image in images]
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

    def _filtered(self, image: Tensor) -> Tensor:
        """Filters such as JPEG give their true output, and the gradient of a plain resize."""
        for apply in self.detector.filters:
            exact = as_tensor(apply(as_image(image)), image.device)
            image = resized_tensor(image, exact.shape[1:])
            image = image + (exact - image).detach()
        return image

    def canvas(self, image: Tensor, frame: Frame) -> Tensor:
        """A differentiable copy of the detector's resizing and padding, [1,3,H,W]."""
        picture = image[None].to(self.device)
        if picture.shape[2:] != frame.size:
            picture = functional.interpolate(
                picture, frame.size, mode="bilinear", antialias=self.network.antialias
            )
            if self.network.resizes_in_8_bits:
                picture = picture + (picture.round() - picture).detach()
        if frame.size == frame.canvas:
            return picture
        fill = picture.new_tensor(self.network.fill)[:, None, None]
        return functional.pad(picture - fill, frame.padding) + fill

    def training_loss(self, image: Tensor, plan: Plan) -> Tensor:
        """The loss that the detector was trained with, with the plan as ground truth."""
        seen = self._filtered(image)
        frame = self.network.frame(*seen.shape[1:])
        shown = [item for item in plan.objects if item.label in self.classes]
        stretch = [seen.shape[2] / image.shape[2], seen.shape[1] / image.shape[1]] * 2
        boxes = frame.to_canvas(as_array([item.box for item in shown]) * stretch)
        classes = self.classes.positions(str(item.label) for item in shown)
        truth = (
            torch.tensor(boxes, dtype=torch.float32, device=self.device),
            torch.tensor(classes, dtype=torch.long, device=self.device),
        )
        return self.network.training_loss(self.canvas(seen, frame), truth)


def resized_tensor(image: Tensor, size: Sequence[int]) -> Tensor:
    """[3,H,W] at another height and width, smoothly and with a gradient."""
    if image.shape[1:] == tuple(size):
        return image
    return functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def as_tensor(image: Image, device: torch.device) -> Tensor:
    """[H,W,3] → [3,H,W], still 8-bit and with the channels last in memory."""
    return torch.tensor(np.ascontiguousarray(image), device=device).permute(2, 0, 1)


def as_image(tensor: Tensor) -> Image:
    bands = [rows.round().to(torch.uint8) for rows in tensor.detach().permute(1, 2, 0).split(1024)]
    return torch.cat(bands).contiguous().cpu().numpy()
