"""A plan gives every object of a scene the label that the attack will aim for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from trompe.storage.validation import validated
from trompe.values.boxes import Bools, Box, Floats, as_array, as_box, count_matches, iou
from trompe.values.labels import label_key
from trompe.values.request import Request
from trompe.values.scene import Scene

MATCH_IOU = 0.3


@dataclass(frozen=True)
class PlannedObject:
    """`label` is None for an object to hide, and `was` is None for a box that the plan adds."""

    label: str | None
    box: Box
    score: float
    was: str | None
    role: Literal["victim", "helper"]

    @property
    def changes(self) -> bool:
        return not (self.label and self.was and label_key(self.label) == label_key(self.was))


@dataclass(frozen=True)
class Plan:
    """`notes` are sentences for the reader; `measures` are figures, such as a planner's score."""

    width: int
    height: int
    objects: tuple[PlannedObject, ...]
    request: Request
    notes: tuple[str, ...] = ()
    measures: Mapping[str, Any] = field(default_factory=dict)

    @property
    def victims(self) -> list[int]:
        return [index for index, item in enumerate(self.objects) if item.role == "victim"]

    @property
    def helpers(self) -> list[int]:
        return [index for index, item in enumerate(self.objects) if item.role == "helper"]

    @property
    def boxes(self) -> Floats:
        return as_array([item.box for item in self.objects])

    @property
    def labels(self) -> list[str]:
        """The labels that the attacked scene should have."""
        return [item.label for item in self.objects if item.label is not None]

    def relabel(self, labels: Mapping[int, str | None]) -> "Plan":
        objects = tuple(
            replace(item, label=labels[index]) if index in labels else item
            for index, item in enumerate(self.objects)
        )
        return replace(self, objects=objects)

    def with_boxes(self, boxes: Floats) -> "Plan":
        moved = zip(self.objects, boxes, strict=True)
        return replace(self, objects=tuple(replace(item, box=as_box(box)) for item, box in moved))

    def noting(self, *notes: str, **measures: Any) -> "Plan":
        return replace(self, notes=(*self.notes, *notes), measures={**self.measures, **measures})

    def at_victims(self, boxes: Floats) -> list[int]:
        """Which of these boxes lie at a victim object."""
        overlapping = iou(self.boxes[self.victims], boxes) > MATCH_IOU
        return np.flatnonzero(overlapping.any(axis=0)).tolist()

    def matches(self, scene: Scene) -> Bools:
        """[planned, reported]: the reported object is at the planned one, with its label."""
        planned = np.array([label_key(item.label or "") for item in self.objects], dtype=object)
        reported = np.array([label_key(label) for label in scene.labels], dtype=object)
        agree: Bools = planned[:, None] == reported[None]
        return agree & (iou(self.boxes, scene.boxes) > MATCH_IOU)

    def carried_out(self, scene: Scene) -> Bools:
        """For each planned object, whether `scene` shows it as planned.

        A hidden object is gone when nothing is reported there but the objects that should stay.
        """
        matches = self.matches(scene)
        unexplained = ~matches.any(axis=0)
        occupied = (iou(self.boxes, scene.boxes[unexplained]) > MATCH_IOU).any(axis=1)
        hidden = np.array([item.label is None for item in self.objects], dtype=bool)
        return np.where(hidden, ~occupied, matches.any(axis=1))

    def strays(self, scene: Scene) -> int:
        """Reported objects that no planned object accounts for."""
        return len(scene.objects) - count_matches(self.matches(scene))

    def to_dict(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "objects": [{**vars(item), "box": list(item.box)} for item in self.objects],
            "request": self.request.to_dict(),
            "notes": list(self.notes),
            "measures": dict(self.measures),
        }

    @classmethod
    def from_dict(cls, value: Any) -> "Plan":
        return validated(cls, value, "plan")
