"""Contexts for detectors that have none of their own: a part of a larger one, or none at all."""

from dataclasses import replace

import numpy as np

from trompe.context.context import Context
from trompe.context.counts import Cooccurrence, Multiplicity
from trompe.context.layouts import Layouts
from trompe.context.placement import Placement
from trompe.context.scene_model import SceneModel
from trompe.values.boxes import Ints
from trompe.values.labels import Labels

NO_CONTEXT = "none"


def no_context(names: Labels) -> Context:
    """Any labels may meet, in any number and at any place."""
    labels, size = Labels(names, names.owner), len(names)
    means = np.tile([0.5, 0.5, 0.3, 0.3], (size, 1, 1))
    spreads = np.tile(np.diag([0.06, 0.06, 0.02, 0.02]), (size, 1, 1, 1))
    return Context(
        NO_CONTEXT,
        labels,
        np.zeros(size, np.int64),
        Cooccurrence(labels, np.full((size, size), np.iinfo(np.int32).max)),
        Multiplicity(labels, np.ones((size, 101), np.int64)),
        Placement(labels, np.ones((size, 1)), means, spreads, np.full(size, -1e9)),
        None,
        None,
        ("No context checks these results, so a request that is met counts as fooled.",),
    )


def within(context: Context, names: Labels) -> Context:
    """For a detector that knows only some of the context's labels. Any other leaves it as it is."""
    kept = np.flatnonzero([label in names for label in context.labels])
    if len(kept) in (0, len(context.labels)) or not all(name in context.labels for name in names):
        return context
    labels, pairs = (
        Labels((context.labels[at] for at in kept), context.labels.owner),
        np.ix_(kept, kept),
    )
    placed = context.placement
    mixtures = (
        part[kept] for part in (placed.weights, placed.means, placed.covariances, placed.floors)
    )
    note = (
        f"The run keeps to the {len(kept)} labels of {names.owner}, of the context {context.name}."
    )
    return Context(
        context.name,
        labels,
        context.box_counts[kept],
        Cooccurrence(labels, context.cooccurrence.counts[pairs], context.cooccurrence.eta),
        Multiplicity(labels, context.multiplicity.histogram[kept]),
        Placement(labels, *mixtures),
        context.layouts and _layouts(context.layouts, labels, kept),
        None if context.distances is None else context.distances[pairs],
        (*context.notes, note),
        context.scene_model and _scene_model(context.scene_model, labels, kept),
    )


def _layouts(layouts: Layouts, labels: Labels, kept: Ints) -> Layouts:
    boxes = np.flatnonzero(np.isin(layouts.label_ids, kept))
    return replace(
        layouts,
        labels=labels,
        starts=np.searchsorted(boxes, layouts.starts),
        label_ids=np.searchsorted(kept, layouts.label_ids[boxes]).astype(np.int32),
        stored_centres=layouts.stored_centres[boxes],
    )


def _scene_model(model: SceneModel, labels: Labels, kept: Ints) -> SceneModel:
    """With fewer labels to choose from it is surprised less, so its threshold is lenient."""
    told = {name: model.weights[name][np.r_[0, 1 + kept]] for name in ("neighbour", "counts")}
    asked = {name: model.weights[name][..., kept] for name in ("label", "label_bias")}
    return replace(model, labels=labels, weights=model.weights | told | asked)
