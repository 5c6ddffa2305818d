"""Trying an export on photographs, for the conventions that its shapes do not show.

A network that is fed rightly finds the same objects in a photograph and in its darkened mirror
image. Fed wrongly it finds nothing, or noise, or loses its objects in the dark.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from trompe.detectors.onnx.export import Export
from trompe.detectors.onnx.families import GREY_LEVELS, IMAGENET, ZERO_TO_ONE, Family, Pixels
from trompe.detectors.onnx.heads import Array
from trompe.errors import TrompeError
from trompe.values.boxes import iou
from trompe.values.images import Image, load_image
from trompe.values.labels import Labels

# scikit-image ships these. Two make a collage.
_SAMPLES = ("astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png")
_LEAST_SIDE = 192  # of a canvas on which a collage's objects can be made out
_LEAST_SCORE = 0.2
_DARKNESS = 0.3
_FLOOD = 40  # a sum of scores that no real objects in a collage reach
_FAR_BETTER = 4  # the right scale beats a wrong one by 6 times or more
_BETTER_ORDER = 1.15  # the right order of colours beats the other by about 1.3 times
_WATCHED = 8  # of the user's images, while nothing has shown whether the scale is right

Pair = tuple[Image, Image]


class Evidence(NamedTuple):
    """Sums of scores: of objects found twice, less those that chance pairs up, and of all."""

    paired: float
    total: float

    @property
    def share(self) -> float:
        return max(self.paired, 0) / max(self.total, _LEAST_SCORE)

    @property
    def weight(self) -> float:
        return max(self.paired, 0) * self.share


class Trial:
    """It only ever refuses: a detector's answers do not depend on what it was shown before."""

    def __init__(self, export: Export, labels: Labels) -> None:
        self.export = export
        self._knows_samples = all(label in labels for label in ("person", "cup", "cat"))
        self.possible = min(export.canvas) >= _LEAST_SIDE
        self._images_left, self._refusal = 0, ""

    def begin(self, colours_too: bool) -> None:
        """Try the samples, and if they show nothing, have `watch` try the first images."""
        if self.possible and not self.confirms_scale(_sample_pairs(2)):
            self._images_left = _WATCHED
        elif self.possible and colours_too:
            self.check_colours(self.export.family.pixels)

    def watch(self, image: Image) -> None:
        if self._images_left > 0:
            self._images_left -= 1
            try:
                if self.confirms_scale(crops(image)):
                    self._images_left = 0
            except TrompeError as error:
                self._refusal = str(error)
        if self._refusal:
            raise TrompeError(self._refusal)

    def confirms_scale(self, pairs: Sequence[Pair] | None = None) -> bool:
        """Whether these photographs bear out its mean and deviation. Raises if they refute them."""
        pairs, own = pairs or _sample_pairs(2), self.export.family.pixels
        first = self._evidence(own, pairs[:1])
        if first.paired >= 1 and first.share >= 0.45:
            return True
        usual = (GREY_LEVELS, ZERO_TO_ONE, IMAGENET)
        others = [other for other in usual if own not in (other, other.swapped())]
        found = {other: self._evidence(other, pairs[:1]) for other in others}
        for other in others:
            if first.weight < 0.1 and 0 < found[other].total < _FLOOD:  # it may be nearly right
                found[other.swapped()] = self._evidence(other.swapped(), pairs[:1])
        # On photographs that it does not know, the usual order of colours is the better guess.
        weights = {one: found[one].weight / (1 if one in others else 3) for one in found}
        rival = max(weights, key=weights.__getitem__)
        if found[rival].weight > max(2 * first.weight, 0.4):
            ours, theirs = self._evidence(own, pairs), self._evidence(rival, pairs)
            if theirs.weight >= max(_FAR_BETTER * ours.weight, 1) and theirs.share >= 0.2:
                self.check_colours(rival)
                raise self._mismatch(rival)
        return first.weight > max(_FAR_BETTER * found[rival].weight, 0.5)

    def check_colours(self, own: Pixels) -> None:
        """Their order matters little, and shows only in a network that knows the samples."""
        if not self._knows_samples:
            return
        ours = theirs = 0.0
        for pair in _sample_pairs(12):
            ours += self._evidence(own, [pair]).paired
            theirs += self._evidence(own.swapped(), [pair]).paired
            if theirs <= ours:
                return
        if theirs > _BETTER_ORDER * ours:
            raise self._mismatch(own.swapped())

    def cell_offset(self, usual: float) -> float:
        """Of a head of distances. The wrong one puts a box and its mirror image a cell apart."""
        if not self.possible:
            return usual
        other, errors = 0.5 - usual, {}
        for offset in (usual, other):
            family = replace(self.export.family, cell_offset=offset)
            gaps = np.concatenate([self._gaps(family, pair) for pair in _sample_pairs(4)])
            errors[offset] = abs(float(np.median(gaps))) if len(gaps) >= 8 else np.nan
            if not errors[offset] >= 4:  # half of the smallest cell
                return offset if errors[offset] < 4 else usual
        return other if errors[other] < errors[usual] / 2 else usual

    def _gaps(self, family: Family, pair: Pair) -> Array:
        """Across, in pixels, from each object's middle to that of its mirror image."""
        boxes, _, classes = self.export.detections(self._collage(pair, 1), _LEAST_SCORE, family)
        if not len(boxes):
            return np.zeros(0)
        wanted = self._mirrored(boxes, moved=True)
        overlaps = iou(wanted, boxes) * (classes[:, None] == classes)
        return (wanted - boxes[overlaps.argmax(1)])[overlaps.max(1) > 0.3][:, 0::2].mean(1)

    @np.errstate(all="ignore")  # wrongly fed, a network may give boxes without end
    def _evidence(self, pixels: Pixels, pairs: Sequence[Pair]) -> Evidence:
        family, paired, total = replace(self.export.family, pixels=pixels), 0.0, 0.0
        for pair in pairs:
            found = self.export.detections(self._collage(pair), _LEAST_SCORE, family)
            boxes, scores, classes = (part[:300] for part in found)
            if len(boxes):
                worth = np.minimum(scores[:, None], scores) * (classes[:, None] == classes)
                np.fill_diagonal(worth, 0)
                true, chance = (
                    ((iou(self._mirrored(boxes, moved), boxes) > 0.6) * worth).max(1).sum()
                    for moved in (True, False)
                )
                paired, total = paired + float(true - chance), total + float(scores.sum())
        return Evidence(paired, total)

    def _collage(self, pair: Pair, brightness: float = _DARKNESS) -> Array:
        """On the left one above the other, and on the right their mirror images, changing places.

        So a box that follows the canvas, and not the photograph, finds no partner.
        """
        height, width = self.export.canvas
        size = width // 2, height // 2
        upper, lower = (cv2.resize(one, size, interpolation=cv2.INTER_AREA) for one in pair)
        right = np.vstack([lower, upper])[:, ::-1] * brightness
        canvas = np.hstack([np.vstack([upper, lower]), right]).astype(np.float32)
        canvas = np.pad(canvas, ((0, height % 2), (0, width % 2), (0, 0)))
        return canvas.transpose(2, 0, 1)[None]

    def _mirrored(self, boxes: Array, moved: bool) -> Array:
        height, width = self.export.canvas
        left, top, right, bottom = boxes.T
        down = np.where(top + bottom < height, height / 2, -height / 2) * moved
        return np.stack([width - right, top + down, width - left, bottom + down], 1)

    def _mismatch(self, better: Pixels) -> TrompeError:
        path, family = self.export.path, self.export.family
        like_yolov6 = family.name == "yolox" and better == ZERO_TO_ONE
        return TrompeError(
            f"{path} wants other pixels than it is given: it sees better with {better}"
            f"{' (a YOLOv6 does, and is named yolov6:)' * like_yolov6}. "
            "Give it the channels=, mean= and std= of its own inference code"
        )


def crops(image: Image) -> list[Pair]:
    """The whole, and three closer views of its middle."""
    height, width = image.shape[:2]
    margins = [(int(height * share), int(width * share)) for share in (0, 0.2, 0.3, 0.1)]
    views = [image[top : height - top, left : width - left] for top, left in margins]
    return [(views[0], views[1]), (views[2], views[3])]


def _sample_pairs(count: int) -> list[Pair]:
    orders = dict.fromkeys([(0, 1), (2, 3), (3, 0), (1, 2), *permutations(range(4), 2)])
    return [(_sample(first), _sample(second)) for first, second in list(orders)[:count]]


@cache
def _sample(number: int) -> Image:
    """Read from its file, as scikit-image's own loader may download."""
    return load_image(Path(str(files("skimage") / "data" / _SAMPLES[number])))
