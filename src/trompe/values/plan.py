"""A plan gives every object of a scene the label that the attack will aim for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

import numpy as np

from trompe.storage.validation import validated
from trompe.values.boxes import Bools, Box, Floats, as_array, as_box, count_matches, iou, stand_for
from trompe.values.labels import Labels, same_label, same_labels
from trompe.values.request import Request
from trompe.values.scene import Object, Scene, found_again

MATCH_IOU = 0.3
_SAME_OBJECT_IOU, _TWIN_IOU = 0.5, 0.7


@dataclass(frozen=True)
class PlannedObject:
    """`label` is None for an object to hide, and `was` is None for a box that the plan adds.

    `clean_box` is where the object was, if the plan moves it.
    """

    label: str | None
    box: Box
    score: float
    was: str | None
    role: Literal["victim", "helper"]
    clean_box: Box | None = None

    @property
    def changes(self) -> bool:
        return not same_label(self.label, self.was)

    def to_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if key != "clean_box" or value}
        return {
            k: list(value) if isinstance(value, tuple) else value for k, value in fields.items()
        }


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
    def clean_boxes(self) -> Floats:
        return as_array([item.clean_box or item.box for item in self.objects])

    @property
    def judged_boxes(self) -> Floats:
        """A victim object is judged where it was, whatever shape the plan gives it."""
        return as_array([(o.role == "victim" and o.clean_box) or o.box for o in self.objects])

    @property
    def clean_scene(self) -> Scene:
        """What was planned on."""
        found = (Object(o.was, o.clean_box or o.box, o.score) for o in self.objects if o.was)
        return Scene(self.width, self.height, tuple(found))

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

    def moved(self, move: Callable[[Floats], Floats]) -> "Plan":
        """The same plan, for an image that was resized, shifted or mirrored."""
        objects = (
            replace(item, box=as_box(box), clean_box=item.clean_box and as_box(clean))
            for item, box, clean in zip(
                self.objects, move(self.boxes), move(self.clean_boxes), strict=True
            )
        )
        return replace(self, objects=tuple(objects))

    def noting(self, *notes: str, **measures: Any) -> "Plan":
        return replace(self, notes=(*self.notes, *notes), measures={**self.measures, **measures})

    def at_victims(self, boxes: Floats) -> list[int]:
        """Which of these boxes lie at a victim object."""
        overlapping = iou(self.clean_boxes[self.victims], boxes) > MATCH_IOU
        return np.flatnonzero(overlapping.any(axis=0)).tolist()

    def matches(self, scene: Scene) -> Bools:
        """[planned, reported]: the reported object is at the planned one, with its label."""
        agree = same_labels([item.label or "" for item in self.objects], scene.labels)
        return agree & (iou(self.judged_boxes, scene.boxes) > MATCH_IOU)

    def former_self(self, index: int, clean: Scene | None = None) -> tuple[list[str], Floats]:
        """The labels that an object must lose, and the boxes of the objects that are not it.

        `clean` is what a victim reported before the attack; by default, what was planned on.
        """
        item, box = self.objects[index], self.clean_boxes[index]
        clean = self.clean_scene if clean is None else clean
        fits = iou(box, clean.boxes)[0]
        (agrees,) = same_labels([item.was or ""], clean.labels)
        # The victim's own report of it, and any of another label in much the same box, are itself.
        itself, labels = ~agrees & (fits > _TWIN_IOU), [item.was]
        if (merits := fits * (fits > np.where(agrees, MATCH_IOU, _SAME_OBJECT_IOU))).any():
            itself[own := int((merits + agrees * (merits > 0)).argmax())] = True
            labels.append(clean.labels[own])
        hidden = self.clean_boxes[[at for at in self.victims if self.objects[at].label is None]]
        itself |= (iou(hidden, clean.boxes) > _TWIN_IOU).any(axis=0)
        lost = [label for label in labels if label and not same_label(label, item.label)]
        return lost if item.was and item.changes else [], clean.boxes[~itself]

    def lingering(self, index: int, scene: Scene, clean: Scene | None = None) -> list[Object]:
        """The reports that still show an object with its old label."""
        lost, others = self.former_self(index, clean)
        reports = scene.keeping(Labels(lost))
        best_other_fit = iou(others, reports.boxes).max(axis=0, initial=0)
        (there,) = stand_for(self.clean_boxes[[index]], reports.boxes, best_other_fit)
        return list(compress(reports.objects, there))

    def carried_out(self, scene: Scene, clean: Scene | None = None) -> Bools:
        """For each planned object, whether `scene` shows it as planned, and no longer as it was.

        A hidden object is gone when nothing is reported there but the objects that should stay.
        """
        if self.request.untargeted:
            return np.logical_not(found_again(self.clean_scene, scene).sum(axis=1))
        matches = self.matches(scene)
        unexplained: Any = ~matches.any(axis=0)
        occupied = (iou(self.boxes, scene.boxes[unexplained]) > MATCH_IOU).any(axis=1)
        hidden = np.array([item.label is None for item in self.objects], dtype=bool)
        shown: Bools = np.where(hidden, ~occupied, matches.any(axis=1))
        spare = replace(scene, objects=tuple(compress(scene.objects, unexplained)))
        for index in np.flatnonzero(shown).tolist():
            if (item := self.objects[index]).changes:
                reports = scene if item.role == "victim" else spare
                shown[index] = not self.lingering(index, reports, clean)
        return shown

    def strays(self, scene: Scene) -> int:
        """Reported objects that no planned object accounts for."""
        return len(scene.objects) - count_matches(self.matches(scene))

    def to_dict(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "objects": [item.to_dict() for item in self.objects],
            "request": self.request.to_dict(),
            "notes": list(self.notes),
            "measures": dict(self.measures),
        }

    @classmethod
    def from_dict(cls, value: Any) -> "Plan":
        return validated(cls, value, "plan")
