"""A context: everything that was learnt from one set of annotations."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trompe.context.counts import Cooccurrence, Multiplicity
from trompe.context.layouts import Layouts
from trompe.context.placement import Placement
from trompe.context.scene_model import SceneModel
from trompe.context.words import embedded_distances
from trompe.errors import TrompeError
from trompe.storage.archives import Arrays
from trompe.storage.digests import digest
from trompe.values.boxes import Floats, Ints
from trompe.values.labels import Labels, label_key

_HOW_TO_GET_LAYOUTS = (
    "build one with trompe context build ANNOTATIONS --out FILE and pass --context FILE; for COCO, "
    "download and unzip http://images.cocodataset.org/annotations/annotations_trainval2017.zip, "
    "then run trompe context build annotations/instances_train2017.json --out coco.ctx"
)


@dataclass(frozen=True, eq=False, repr=False)
class Context:
    name: str
    labels: Labels
    box_counts: Ints  # [labels]
    cooccurrence: Cooccurrence
    multiplicity: Multiplicity
    placement: Placement
    layouts: Layouts | None
    distances: Floats | None  # [labels, labels], where word vectors were at hand
    notes: tuple[str, ...] = ()
    scene_model: SceneModel | None = None

    def __repr__(self) -> str:
        return f"<Context {self.name}: {len(self.labels)} labels, {self.image_count:,} images>"

    @property
    def image_count(self) -> int:
        return int(self.multiplicity.histogram[0].sum())

    def label_distances(self) -> Floats:
        """The stored distances, or else those of a sentence model, which is loaded for it."""
        if self.distances is not None:
            return self.distances
        return embedded_distances(tuple(map(label_key, self.labels)))

    def require_layouts(self, needed_by: str) -> Layouts:
        if self.layouts is None:
            raise TrompeError(
                f"{needed_by} needs layouts, and the context {self.name} has none: "
                + _HOW_TO_GET_LAYOUTS
            )
        return self.layouts

    def require_scene_model(self, needed_by: str) -> SceneModel:
        if self.scene_model is None:
            raise TrompeError(
                f"{needed_by} needs a scene model, and the context {self.name} has none: "
                "trompe context build ANNOTATIONS --out FILE trains one, or says why it cannot"
            )
        return self.scene_model

    def shared_images(self, other: "Context") -> int | None:
        """How many training images both were built from; None unless both have layouts."""
        if self.layouts is None or other.layouts is None:
            return None
        return self.layouts.shared_with(other.layouts)

    def at(self, eta: float) -> "Context":
        """The same context, in which a pair must have been seen more than η times."""
        if not 0 <= eta < math.inf:
            raise TrompeError(f"eta is a number of times that a pair was seen, so not {eta}")
        return replace(self, cooccurrence=replace(self.cooccurrence, eta=eta))

    def fitted_to(self, detector_labels: Labels) -> "Context":
        """The same context, spelt as the detector spells. It must know every label here."""
        if unknown := [label for label in self.labels if label not in detector_labels]:
            foreign = [label for label in detector_labels if label not in self.labels]
            raise TrompeError(
                f"the context {self.name} does not fit {detector_labels.owner}, which lacks "
                f"{_some(unknown)}{f' and has {_some(foreign)}' if foreign else ''}; build one "
                "from the detector's own training set with trompe context build ANNOTATIONS "
                "--out FILE, and pass --context FILE"
            )
        notes = self.notes
        if known := len(set(map(label_key, detector_labels))) - len(self.labels):
            note = (
                f"The run keeps to the {len(self.labels)} labels of the context {self.name}, "
                f"and ignores the other {known} of {detector_labels.owner}."
            )
            notes = tuple(dict.fromkeys((*notes, note)))
        labels = Labels(map(detector_labels.spelling, self.labels), self.labels.owner)
        return replace(
            self,
            labels=labels,
            cooccurrence=replace(self.cooccurrence, labels=labels),
            multiplicity=replace(self.multiplicity, labels=labels),
            placement=replace(self.placement, labels=labels),
            layouts=None if self.layouts is None else replace(self.layouts, labels=labels),
            notes=notes,
            scene_model=self.scene_model and replace(self.scene_model, labels=labels),
        )

    def arrays(self) -> Arrays:
        """All of the content, by the names under which it is stored."""
        return self._statistics() | (self.scene_model.arrays() if self.scene_model else {})

    def _statistics(self) -> Arrays:
        arrays: Arrays = {
            "box_counts": self.box_counts,
            "cooccurrence": self.cooccurrence.counts,
            "multiplicity": self.multiplicity.histogram,
        }
        for name in ("weights", "means", "covariances", "floors"):
            arrays[name] = getattr(self.placement, name)
        if self.distances is not None:
            arrays["distances"] = self.distances
        if self.layouts is not None:
            for name in ("image_ids", "image_names", "starts", "label_ids"):
                arrays[name] = getattr(self.layouts, name)
            arrays["centres"] = self.layouts.stored_centres
        return arrays

    @cached_property
    def digest(self) -> str:
        """Of the content and η, whatever the context is called and however it is spelt.

        The scene model has its own, so that what does not read it outlives a change of model.
        """
        content = hashlib.sha256()
        for array in self._statistics().values():
            content.update(array.tobytes())
        keys = [label_key(label) for label in self.labels]
        return digest(keys, content.hexdigest(), float(self.cooccurrence.eta))

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "digest": self.digest,
            "images": self.image_count,
            "boxes": int(self.box_counts.sum()),
            "layouts": 0 if self.layouts is None else len(self.layouts),
            "scene_model": self.scene_model and self.scene_model.digest,
            "has_distances": self.distances is not None,
            "eta": self.cooccurrence.eta,
            "pairs_seen": int(np.triu(self.cooccurrence.allowed, k=1).sum()),
            "pairs": math.comb(len(self.labels), 2),
            "labels": list(self.labels),
            "boxes_per_label": self.box_counts.tolist(),
            "cooccurrence": self.cooccurrence.counts.tolist(),
            "notes": list(self.notes),
        }


def _some(labels: list[str]) -> str:
    more = f" and {len(labels) - 6} more" if len(labels) > 6 else ""
    return ", ".join(f'"{label}"' for label in labels[:6]) + more
