"""How each family of exports is fed and read, as its own repository does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from array_api_compat import array_namespace

from trompe.detectors import frame
from trompe.detectors.frame import Frame
from trompe.detectors.onnx import heads
from trompe.detectors.onnx.heads import Array, Decoded, Size, constant

Channels = Literal["rgb", "bgr"]
Resize = Literal["centre", "corner", "stretch"]


@dataclass(frozen=True)
class Pixels:
    """What a network wants. `mean` and `std` are grey levels, in the order of its channels."""

    channels: Channels = "rgb"
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (255, 255, 255)

    def __call__(self, canvases: Array) -> Array:
        """RGB from 0 to 255, [B,3,H,W] → the network's input."""
        is_swapped = self.channels == "bgr"
        pixels = array_namespace(canvases).flip(canvases, axis=(1,)) if is_swapped else canvases
        mean, std = (constant(v, pixels)[:, None, None] for v in (self.mean, self.std))
        pixels = pixels - mean if any(self.mean) else pixels
        return pixels if set(self.std) == {1} else pixels / std

    def swapped(self) -> "Pixels":
        return Pixels("rgb" if self.channels == "bgr" else "bgr", self.mean[::-1], self.std[::-1])

    def __str__(self) -> str:
        """As options."""
        mean, std = ("/".join(f"{level:g}" for level in v) for v in (self.mean, self.std))
        return f"channels={self.channels},mean={mean},std={std}"


GREY_LEVELS = Pixels("bgr", std=(1, 1, 1))
ZERO_TO_ONE = Pixels()
IMAGENET = Pixels("rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


@dataclass(frozen=True)
class Family:
    name: str
    head: Callable[..., Decoded]
    pixels: Pixels = ZERO_TO_ONE
    resize: Resize = "centre"
    centred: Callable[[int, int, Size], Frame] = frame.centred  # each rounds in its own way
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    size: int = 640  # where the file leaves it open
    fill: int = 114
    sigmoid: bool = False  # the file gives logits
    bins: int = 8  # these two are for a head of distances
    cell_offset: float = 0.5
    threshold: float = 0.3
    nms: float = 0.45
    agnostic: bool = False
    max_objects: int = 300
    multi_label: bool = False
    clips_before_nms: bool = False

    def frame(self, height: int, width: int, canvas: Size) -> Frame:
        if self.resize == "stretch":
            return Frame.stretched(height, width, canvas)
        return (self.centred if self.resize == "centre" else frame.top_left)(height, width, canvas)

    def decode(self, outputs: Sequence[Array], canvas: Size) -> Decoded:
        layout = (self.bins, self.cell_offset) if self.head is heads.distances else ()
        boxes, chances, objectness = self.head(outputs, canvas, *layout)
        if self.sigmoid:
            chances = _sigmoid(chances)
            objectness = None if objectness is None else _sigmoid(objectness)
        return Decoded(boxes, chances, objectness)


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + array_namespace(logits).exp(-logits.clip(min=-80)))


YOLOX = Family("yolox", heads.yolox, GREY_LEVELS, "corner", max_objects=10_000)
YOLOV5 = Family("yolov5", heads.yolov5)
YOLOV6 = Family("yolov6", heads.yolox)
YOLOV8 = Family("yolov8", heads.yolov8, centred=frame.centred_by_axis, nms=0.7)
YOLO26 = replace(YOLOV8, name="yolo26")  # either name reads both of Ultralytics' heads
NANODET = Family(
    "nanodet",
    heads.distances,
    IMAGENET.swapped(),
    centred=frame.centred_rounding_down,
    size=416,
    fill=0,
    threshold=0.35,
    nms=0.6,
    max_objects=100,
    multi_label=True,
    clips_before_nms=True,
)
PICODET = Family(
    "picodet",
    heads.distances,
    IMAGENET,
    "stretch",
    interpolation="bicubic",
    size=416,
    fill=0,
    threshold=0.4,
    nms=0.5,
    max_objects=100,
    multi_label=True,
)
FAMILIES = (YOLOX, YOLOV5, YOLOV6, YOLOV8, YOLO26, NANODET, PICODET)
