"""What a detector reports: labelled boxes in an image's own pixels."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from trompe.errors import TrompeError, explained
from trompe.storage.files import PathLike, read_json
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS
from trompe.storage.validation import tidy_keys, validated
from trompe.values.boxes import Bools, Box, Floats, Ints, as_array, as_box, iou, normalised
from trompe.values.drawing import with_boxes
from trompe.values.images import ImageLike, load_image
from trompe.values.labels import Labels, same_labels, tidy_label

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

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[Object]:
        return iter(self.objects)

    def __getitem__(self, index: int) -> Object:
        return self.objects[index]

    @property
    def scores(self) -> Floats:
        return np.array([found.score for found in self.objects], dtype=np.float64)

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

    def picture(self, image: ImageLike) -> PIL.Image.Image:
        """The image with these boxes on it."""
        return PIL.Image.fromarray(with_boxes(load_image(image), self, 1280))

    def to_supervision(self, labels: Sequence[str] | None = None) -> Any:
        """`supervision.Detections`. Class ids are positions in `labels`, or in its own."""
        import supervision

        _, classes = self._numbered(labels)
        names: Any = {"class_name": np.array(self.labels, dtype=str)}
        return supervision.Detections(self.boxes, None, self.scores, classes, data=names)

    @classmethod
    def from_supervision(
        cls, detections: Any, width: int, height: int, labels: Sequence[str] | None = None
    ) -> "Scene":
        """`labels` name the class ids of detections that carry no names."""
        if labels is None and len(detections) and "class_name" not in detections.data:
            raise TrompeError("these detections have no class names; give them as labels=")
        with explained("cannot read the detections"):
            names = detections.data.get("class_name", ())
            names = names if labels is None else [labels[at] for at in detections.class_id]
            scores = (
                np.ones(len(detections)) if detections.confidence is None else detections.confidence
            )
            return cls(width, height, tuple(map(Object, map(str, names), detections.xyxy, scores)))

    def to_ultralytics(self, image: ImageLike, labels: Sequence[str] | None = None) -> Any:
        """Ultralytics' `Results`, with class ids as for `to_supervision`."""
        import torch
        from ultralytics.engine.results import Results

        names, classes = self._numbered(labels)
        rows = torch.tensor(np.c_[self.boxes, self.scores, classes], dtype=torch.float32)
        return Results(load_image(image)[..., ::-1].copy(), "", dict(enumerate(names)), rows)

    @classmethod
    def from_ultralytics(cls, result: Any) -> "Scene":
        """From one image's `Results`."""
        with explained("cannot read the result; give that of one image, from a detector"):
            (result,) = result if isinstance(result, list) else [result]
            found, (height, width) = result.boxes.cpu().numpy(), result.orig_shape
            names = (result.names[int(at)] for at in found.cls)
            return cls(width, height, tuple(map(Object, names, found.xyxy, found.conf)))

    def _numbered(self, labels: Sequence[str] | None) -> tuple[Labels, Ints]:
        names = Labels(sorted(set(self.labels)) if labels is None else labels)
        return names, np.array(names.positions(self.labels), dtype=np.int64)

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
