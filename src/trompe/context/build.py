"""From annotations to a context."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trompe.context.context import Context
from trompe.context.counts import Cooccurrence, Multiplicity, count_multiplicity, count_pairs
from trompe.context.layouts import Layouts
from trompe.context.placement import fit_placement
from trompe.context.scene_training import Unlearnable, train_scene_model
from trompe.context.store import load_context
from trompe.context.words import cosine_distances, read_vectors
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.values.boxes import Floats, to_centres
from trompe.values.labels import COCO_LABELS, Labels

if TYPE_CHECKING:  # the readers are slow to import, and planning does not need them
    from trompe.datasets.dataset import Dataset


def build_context(
    dataset: "Dataset",
    *,
    name: str,
    layouts: bool = True,
    vectors: PathLike | None = None,
    scene_model: bool = True,
    seed: int = 0,
) -> Context:
    """Crowd regions are left out, and VOC's difficult objects count. `seed` is the model's."""
    from scipy.sparse import csr_array

    labels = Labels(dataset.labels, f"the context {name}")
    distances = _distances(labels, vectors)
    images, kept = len(dataset.image_ids), ~dataset.crowd
    if not kept.any():
        raise TrompeError(f"there are no boxes to build the context {name} from")
    owners = np.repeat(np.arange(images), np.diff(dataset.starts))[kept]
    label_ids = dataset.label_ids[kept]
    centres = to_centres(dataset.boxes[kept] / np.tile(dataset.sizes, 2)[owners])
    numbers = csr_array((np.ones_like(owners), (owners, label_ids)), shape=(images, len(labels)))
    box_counts = np.bincount(label_ids, minlength=len(labels))

    notes = []
    if empty := [label for label, boxes in zip(labels, box_counts, strict=True) if not boxes]:
        notes.append(f"No box is labelled {', '.join(empty)}, so no scene with company fits them.")
    whole = Layouts(
        labels,
        dataset.image_ids,
        np.array(dataset.image_names),
        np.searchsorted(owners, np.arange(images + 1)),
        label_ids.astype(np.int32),
        centres.astype(np.float32),
    )
    model = None
    if scene_model:
        try:
            model = train_scene_model(whole, dataset.sizes, seed)
        except Unlearnable as reason:
            notes.append(f"There is no scene model, as {reason}.")
    return Context(
        name,
        labels,
        box_counts,
        Cooccurrence(labels, count_pairs(numbers)),
        Multiplicity(labels, count_multiplicity(numbers)),
        fit_placement(labels, label_ids, centres),
        whole if layouts else None,
        distances,
        tuple(notes),
        model,
    )


def _distances(labels: Labels, vectors: PathLike | None) -> Floats | None:
    if vectors is not None:
        return cosine_distances(read_vectors(Path(vectors), labels))
    coco_labels = Labels(COCO_LABELS)
    if not all(label in coco_labels for label in labels):
        return None
    coco = load_context("coco")
    positions = coco.labels.positions(labels)
    return coco.label_distances()[np.ix_(positions, positions)]
