"""The scene model: how surprising each label is, given its box and the other objects."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trompe.context.scene_network import (
    ABSENT,
    MOST_OBJECTS,
    UNKNOWN,
    Questions,
    Singles,
    inputs,
    logits,
    weight_shapes,
)
from trompe.storage.archives import Arrays, require_shape
from trompe.storage.digests import digest
from trompe.values.boxes import Floats, Ints, paired_iou
from trompe.values.labels import Labels, label_key

# Of held-out annotations. Detectors miss the oddest objects, so fewer of their scenes are flagged.
FLAGGED_SHARE = 0.07
_BOXES_ALONE_ALLOWANCE = 0.75  # in nats: labels are harder to guess when none is told
_TWIN_IOU = 0.7
_QUESTIONS_AT_ONCE = 512
_PREFIX = "scene_"


class Surprises(NamedTuple):
    """−log p of each object's label, [scenes, objects]; 0 where there is no object."""

    in_company: Floats  # given every box, and the other labels
    by_boxes: Floats  # given the boxes alone, so that wrong labels cannot vouch for each other
    present: Floats

    @property
    def of_oddest(self) -> Floats:
        """The log of the mean of 1/p. It follows the oddest object, and allows for how many had
        the chance to be odd: it is the likelihood ratio of one label having been swapped.
        """
        total = (np.exp(self.in_company) * self.present).sum(axis=1)
        return np.log(np.maximum(total, 1) / self._objects)

    @property
    def of_all(self) -> Floats:
        return self.by_boxes.sum(axis=1) / self._objects - _BOXES_ALONE_ALLOWANCE

    @property
    def scores(self) -> Floats:
        return np.maximum(self.of_oddest, self.of_all)

    @property
    def _objects(self) -> Floats:
        return np.maximum(self.present.sum(axis=1), 1)


@dataclass(frozen=True, eq=False, repr=False)
class SceneModel:
    labels: Labels
    weights: Arrays  # in half precision
    held_out: Floats  # the scores of annotated scenes that it was not trained on

    def __repr__(self) -> str:
        return f"<SceneModel {self.digest}: {len(self.labels)} labels>"

    @cached_property
    def threshold(self) -> float:
        return float(np.quantile(self.held_out, 1 - FLAGGED_SHARE, method="higher"))

    def log_chances(self, asked: Questions) -> Floats:
        """[questions, labels]."""
        found = logits(self._working_weights, inputs(asked, len(self.labels)))
        found -= found.max(axis=1, keepdims=True)
        # The floor keeps 1/p finite, and claims no more than any training set can show.
        return np.maximum(found - np.log(np.exp(found).sum(axis=1, keepdims=True)), -25)

    def surprises(self, labels: Ints, boxes: Singles, aspects: Singles) -> Surprises:
        """For [scenes, objects] labels, which may be ABSENT, and their boxes."""
        scenes, objects = np.nonzero(labels != ABSENT)
        found = np.zeros((2, *labels.shape))
        for start in range(0, len(scenes), _QUESTIONS_AT_ONCE):
            rows = scenes[start : start + _QUESTIONS_AT_ONCE]
            at = objects[start : start + _QUESTIONS_AT_ONCE]
            told = questions_about(rows, at, labels, boxes, aspects)
            for kind, asked in enumerate((told, without_labels(told))):
                chances = self.log_chances(asked)
                found[kind, rows, at] = -chances[np.arange(len(at)), labels[rows, at]]
        return Surprises(found[0], found[1], (labels != ABSENT).astype(np.float64))

    def arrays(self) -> Arrays:
        arrays = {**self.weights, "held_out": self.held_out}
        return {_PREFIX + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, labels: Labels, arrays: Arrays) -> "SceneModel | None":
        if not any(name.startswith(_PREFIX) for name in arrays):
            return None
        shapes = weight_shapes(len(labels), len(arrays[_PREFIX + "first"]))
        weights = {name: require_shape(arrays[_PREFIX + name], *shapes[name]) for name in shapes}
        held_out = arrays[_PREFIX + "held_out"]
        return cls(labels, weights, require_shape(held_out, max(held_out.size, 1)))

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(b"".join(array.tobytes() for array in self.arrays().values()))
        return digest([label_key(label) for label in self.labels], content.hexdigest())

    @cached_property
    def _working_weights(self) -> Arrays:
        return {name: array.astype(np.float32) for name, array in self.weights.items()}


def in_shares(boxes: Floats, width: int, height: int) -> tuple[Singles, Singles]:
    """Boxes in pixels as the model takes them, and the image's aspect in an array of one."""
    aspect = min(max(math.log(width / height), -1.5), 1.5)
    shares = (boxes / [width, height, width, height]).clip(0, 1)
    return shares.astype(np.float32), np.array([aspect], dtype=np.float32)


def questions_about(
    scenes: Ints, objects: Ints, labels: Ints, boxes: Singles, aspects: Singles
) -> Questions:
    """A question for each (scene, object). In a crowd it is told of those nearest, left to right.

    A detector in two minds reports one box under two labels, which are not told of each other.
    """
    total = labels.shape[1]
    others = np.arange(min(total, MOST_OBJECTS))[None]
    if total > MOST_OBJECTS:
        middles = np.where(labels != ABSENT, boxes[..., 0] + boxes[..., 2], np.inf)
        order = np.argsort(middles, axis=1, kind="stable")
        last = np.maximum((labels != ABSENT).sum(axis=1) - MOST_OBJECTS, 0)[scenes]
        first = (np.argsort(order, axis=1)[scenes, objects] - MOST_OBJECTS // 2).clip(0, last)
        others = order[scenes[:, None], first[:, None] + others]
    cells = scenes[:, None] * total + others
    other_boxes, other_labels = boxes.reshape(-1, 4).take(cells, axis=0), labels.take(cells)
    box, label = boxes[scenes, objects], labels[scenes, objects, None]
    twins = (paired_iou(box[:, None], other_boxes) > _TWIN_IOU) & (other_labels != label)
    other_labels[twins | (others == objects[:, None])] = ABSENT
    return Questions(box, aspects[scenes], other_boxes, other_labels)


def without_labels(asked: Questions) -> Questions:
    return asked._replace(other_labels=np.minimum(asked.other_labels, UNKNOWN))
