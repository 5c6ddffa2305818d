"""Where a picture lies on the canvas that a network sees."""

from dataclasses import dataclass, replace

import numpy as np

from trompe.values.boxes import Floats


@dataclass(frozen=True)
class Frame:
    """The picture is resized to `size` and put at `corner` of `canvas`. All are (height, width)."""

    size: tuple[int, int]
    canvas: tuple[int, int]
    corner: tuple[int, int] = (0, 0)
    gain: tuple[float, float] = (1.0, 1.0)  # as the family's own code divides its boxes by

    @classmethod
    def stretched(
        cls, height: int, width: int, size: tuple[int, int], canvas: tuple[int, int] | None = None
    ) -> "Frame":
        return cls(size, canvas or size, (0, 0), (size[0] / height, size[1] / width))

    @property
    def offset(self) -> Floats:
        return np.array(self.corner[::-1] * 2, dtype=np.float64)

    @property
    def scale(self) -> Floats:
        return np.array(self.gain[::-1] * 2, dtype=np.float64)

    @property
    def padding(self) -> tuple[int, int, int, int]:
        """Left, right, top, bottom."""
        top, left = self.corner
        return left, self.canvas[1] - self.size[1] - left, top, self.canvas[0] - self.size[0] - top

    def to_image(self, boxes: Floats) -> Floats:
        return (boxes - self.offset) / self.scale

    def to_canvas(self, boxes: Floats) -> Floats:
        return boxes * self.scale + self.offset


def top_left(height: int, width: int, canvas: tuple[int, int]) -> Frame:
    """YOLOX's way: as large as fits, rounded down, in the corner."""
    gain = min(canvas[0] / height, canvas[1] / width)
    size = max(int(height * gain), 1), max(int(width * gain), 1)
    return Frame(size, canvas, (0, 0), (gain, gain))


def centred(height: int, width: int, canvas: tuple[int, int], stride: int | None = None) -> Frame:
    """YOLOv5's letterbox. With `stride`, the canvas shrinks to the least that it divides."""
    gain = min(canvas[0] / height, canvas[1] / width)
    size = max(round(height * gain), 1), max(round(width * gain), 1)
    spare = [canvas[axis] - size[axis] for axis in (0, 1)]
    if stride:
        spare = [extra % stride for extra in spare]
    canvas = size[0] + spare[0], size[1] + spare[1]
    return Frame(size, canvas, (spare[0] // 2, spare[1] // 2), (gain, gain))


def centred_by_axis(
    height: int, width: int, canvas: tuple[int, int], stride: int | None = None
) -> Frame:
    """Ultralytics' letterbox: YOLOv5's, with each axis scaled back by its own rounded size."""
    frame = centred(height, width, canvas, stride)
    return replace(frame, gain=(frame.size[0] / height, frame.size[1] / width))


def centred_rounding_down(height: int, width: int, canvas: tuple[int, int]) -> Frame:
    """NanoDet's way."""
    size = top_left(height, width, canvas).size
    is_tall = height * canvas[1] >= width * canvas[0]
    size = (canvas[0], size[1]) if is_tall else (size[0], canvas[1])
    corner = (canvas[0] - size[0]) // 2, (canvas[1] - size[1]) // 2
    return Frame(size, canvas, corner, (size[0] / height, size[1] / width))
