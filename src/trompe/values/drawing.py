"""Pictures of scenes and perturbations, for pages and notebooks."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from trompe.values.images import Image, shrunk
from trompe.values.labels import label_key

_MOST_CAPTIONS = 40


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, which covers many more scripts than Pillow's."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _colour(label: str) -> tuple[int, ...]:
    hue = zlib.crc32(label_key(label).encode(errors="replace")) % 360 / 360
    return tuple(round(255 * part) for part in colorsys.hls_to_rgb(hue, 0.7, 0.95))


def with_boxes(image: Image, scene: Any, longest: int = 640) -> Image:
    picture = PIL.Image.fromarray(shrunk(image, longest))
    pen = ImageDraw.Draw(picture)
    font = _font(max(max(picture.size) // 32, 10))
    boxes = (scene.boxes * picture.width / scene.width).tolist()
    for found, box in zip(scene.objects, boxes, strict=True):
        pen.rectangle(box, outline=_colour(found.label), width=max(max(picture.size) // 220, 1))
    for found, box in reversed(list(zip(scene.objects[:_MOST_CAPTIONS], boxes, strict=False))):
        text = f" {' '.join(found.label.split())[:40]} {found.score:.2f} "
        width, height = font.getlength(text), font.size * 1.25
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=_colour(found.label))
        pen.text((left, top), text, "black", font)
    return np.array(picture)


def magnified_difference(clean: Image, attacked: Image, longest: int = 640) -> Image:
    """Mid-grey where nothing changed, and black or white at the largest change."""
    stride = max(max(clean.shape) // longest, 1)  # sampled, as averaging would grey it out
    difference = attacked[::stride, ::stride].astype(np.int16) - clean[::stride, ::stride]
    scaled = 127.5 + difference * (127.5 / max(np.abs(difference).max(), 1))
    return shrunk(scaled.round().astype(np.uint8), longest)


def side_by_side(panels: Sequence[tuple[str, Image]]) -> Image:
    """Captioned pictures in a row."""
    gap, heading = 8, 34
    width = sum(image.shape[1] + gap for _, image in panels) - gap
    sheet = PIL.Image.new(
        "RGB", (width, max(image.shape[0] for _, image in panels) + heading), "white"
    )
    left = 0
    for caption, image in panels:
        sheet.paste(PIL.Image.fromarray(image), (left, heading))
        ImageDraw.Draw(sheet).text((left + 2, 4), caption, "black", _font(20))
        left += image.shape[1] + gap
    return np.array(sheet)
