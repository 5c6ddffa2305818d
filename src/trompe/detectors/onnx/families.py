"""How each family of exports is fed and read, as its own repository does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trompe.detectors import frame
from trompe.detectors.frame import Frame
from trompe.detectors.onnx import heads
from trompe.detectors.onnx.heads import Decoded, Size


@dataclass(frozen=True)
class Family:
    name: str
    decode: Callable[[Sequence[Tensor], Size], Decoded]
    fit: Callable[[int, int, Size], Frame] = frame.centred
    size: int = 640  # where the file leaves it open
    fill: int = 114
    bgr: bool = False
    mean: tuple[float, ...] = (0, 0, 0)  # in the order of the network's channels
    std: tuple[float, ...] = (255, 255, 255)
    threshold: float = 0.3
    nms: float = 0.45
    max_objects: int = 300
    multi_label: bool = False
    clips_before_nms: bool = False

    def normalised(self, canvases: Tensor) -> Tensor:
        """RGB from 0 to 255, [B,3,H,W] → the network's input."""
        pixels = canvases.flip(1) if self.bgr else canvases
        mean, std = (
            torch.tensor(v, device=pixels.device)[:, None, None] for v in (self.mean, self.std)
        )
        return (pixels - mean) / std


YOLOX = Family("yolox", heads.yolox, frame.top_left, bgr=True, std=(1, 1, 1), max_objects=10_000)
YOLOV5 = Family("yolov5", heads.yolov5)
YOLOV8 = Family("yolov8", heads.yolov8, frame.centred_by_axis, nms=0.7)
YOLO26 = replace(YOLOV8, name="yolo26")  # either name reads both of Ultralytics' heads
NANODET = Family(
    "nanodet",
    heads.nanodet,
    frame.centred_rounding_down,
    size=416,
    fill=0,
    bgr=True,
    mean=(103.53, 116.28, 123.675),
    std=(57.375, 57.12, 58.395),
    threshold=0.35,
    nms=0.6,
    max_objects=100,
    multi_label=True,
    clips_before_nms=True,
)
FAMILIES = (YOLOX, YOLOV5, YOLOV8, NANODET)
