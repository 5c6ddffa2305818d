"""What a detector reports: labelled boxes in an image's own pixels."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.storage.files import PathLike, read_json
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS
from trompe.storage.validation import tidy_keys, validated
from trompe.values.boxes import Bools, Box, Floats, as_array, as_box, iou, normalised
from trompe.values.labels import same_labels, tidy_label

FOUND_IOU = 0.5


def checked_box(values: Any) -> Box:
    box = as_box(values)
    if not all(map(math.isfinite, box)) or box[2] < box[0] or box[3] < box[1]:
        raise TrompeError(
            f"{list(box)} is not a box; write x1, y1, x2, y2 with x1 ≤ x2 and y1 ≤ y2"
        )
    return box


@dataclass(frozen=True)
class Object:
    label: str
    box: Box
    score: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", checked_box(self.box))
        object.__setattr__(self, "score", float(self.score))
        if not math.isfinite(self.score):
            raise TrompeError(f"{self.score} is not a score")

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, "box": list(self.box), "score": self.score}


@dataclass(frozen=True)
class Scene:
    width: int
    height: int
    objects: tuple[Object, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "objects", tuple(self.objects))
        if self.width <= 0 or self.height <= 0:
            raise TrompeError(f"a scene cannot be {self.width} by {self.height} pixels")
        if len(self.objects) > MAX_ANNOTATED_OBJECTS:
            raise TrompeError(f"a scene may have at most {MAX_ANNOTATED_OBJECTS:,} objects")

    @property
    def labels(self) -> list[str]:
        return [found.label for found in self.objects]

    @property
    def boxes(self) -> Floats:
        return as_array([found.box for found in self.objects])

    @property
    def centres(self) -> Floats:
        """The boxes as (cx, cy, w, h), in shares of the image."""
        return normalised(self.boxes, self.width, self.height)

    def keeping(self, labels: Container[str]) -> "Scene":
        return replace(self, objects=tuple(o for o in self.objects if o.label in labels))

    def scoring_over(self, threshold: float) -> "Scene":
        return replace(self, objects=tuple(o for o in self.objects if o.score > threshold))

    def to_dict(self) -> dict[str, Any]:
        objects = [found.to_dict() for found in self.objects]
        return {"width": self.width, "height": self.height, "objects": objects}

    @classmethod
    def from_dict(cls, value: Any, where: str = "scene") -> "Scene":
        value = tidy_keys(value)
        if isinstance(value, dict) and isinstance(value.get("objects"), list):
            # A plan reads as the scene that it aims at, in which hidden objects are gone.
            value["objects"] = [
                item
                for item in value["objects"]
                if not (isinstance(item, dict) and "was" in item and item.get("label") is None)
            ]
        scene = validated(cls, value, where)
        labels = [tidy_label(label) for label in scene.labels]
        if "" in labels:
            raise TrompeError(f"{where}: objects.{labels.index('')}.label is empty")
        tidied = zip(scene.objects, labels, strict=True)
        return replace(scene, objects=tuple(replace(o, label=label) for o, label in tidied))


def found_again(before: Scene, after: Scene, overlap: float = FOUND_IOU) -> Bools:
    """[before, after]: the two have one label and much the same place."""
    return same_labels(before.labels, after.labels) & (iou(before.boxes, after.boxes) > overlap)


def load_scene(path: PathLike) -> Scene:
    return Scene.from_dict(read_json(Path(path)), f"{path} is not a scene")
