"""Small scenes and contexts for the tests of contexts, planners and defences."""

from dataclasses import replace
from functools import cache

import numpy as np

from trompe.context import Context, Pspm, build_context
from trompe.context.counts import Cooccurrence, Multiplicity
from trompe.context.placement import Placement
from trompe.datasets import Dataset
from trompe.values.labels import Labels
from trompe.values.scene import Object, Scene

ANIMALS = ("ant", "bee", "cow", "dog", "eel", "fox")


def row_of(*labels):
    """Objects side by side, by falling score."""
    objects = [
        Object(label, (100 * n + 10, 100, 100 * n + 90, 200 + n % 7), 1 / (n + 1))
        for n, label in enumerate(labels)
    ]
    return Scene(100 * max(len(labels), 1), 400, objects)


def random_scene(rng, labels, size):
    sides = rng.uniform(0.05, 0.6, (size, 2))
    corners = rng.uniform(0, 1 - sides)
    boxes = np.c_[corners, corners + sides] * [640, 480, 640, 480]
    scores = np.sort(rng.uniform(0.3, 1, size))[::-1]
    names = rng.choice(labels, size).tolist()
    return Scene(640, 480, map(Object, names, boxes, scores))


def dataset_of(scenes, labels):
    labels = Labels(labels)
    objects = [found for scene in scenes for found in scene.objects]
    return Dataset(
        labels=labels,
        image_ids=np.arange(len(scenes)) + 100,
        image_names=tuple(f"{n}.jpg" for n in range(len(scenes))),
        sizes=np.array([(scene.width, scene.height) for scene in scenes]),
        starts=np.cumsum([0, *(len(scene.objects) for scene in scenes)]),
        label_ids=np.array(labels.positions(found.label for found in objects), dtype=np.int64),
        boxes=np.array([found.box for found in objects]).reshape(-1, 4),
        crowd=np.zeros(len(objects), dtype=bool),
        difficult=np.zeros(len(objects), dtype=bool),
    )


def context_of(*scenes, labels=ANIMALS):
    return build_context(dataset_of(scenes, labels), name="zoo")


@cache
def zoo_scenes():
    """Random layouts, some empty and a few crowded; the last 20 repeat earlier ones, for ties."""
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(0, 9, 170), *rng.integers(18, 30, 10)]
    scenes = [random_scene(rng, ANIMALS, size) for size in sizes]
    return (*scenes, *scenes[:20])


@cache
def zoo():
    return context_of(*zoo_scenes())


def graph_context(counts, labels=ANIMALS, most=None):
    """A context with these counts, in which any place is usual and any number up to `most`."""
    size = len(counts)
    labels = Labels(labels[:size], "the context graph")
    histogram = np.ones((size, 101), dtype=np.int64)
    if most is not None:
        histogram[np.arange(101) > np.array(most)[:, None]] = 0
    spreads = np.tile(np.eye(4), (size, 5, 1, 1))
    return Context(
        "graph",
        labels,
        np.ones(size, dtype=np.int64),
        Cooccurrence(labels, np.array(counts)),
        Multiplicity(labels, histogram),
        Placement(
            labels, np.full((size, 5), 0.2), np.zeros((size, 5, 4)), spreads, np.full(size, -99)
        ),
        None,
        None,
    )


def pspm_of(labels, chances):
    none = np.zeros(np.shape(chances), dtype=np.int64)
    return Pspm(Labels(labels), np.array(chances), none * 0.0, none, none, {}, ())


def reordered(context, order):
    """The same context, as a file that lists its labels in another order would give it."""
    labels = Labels([context.labels[at] for at in order], context.labels.owner)
    square, layouts = np.ix_(order, order), context.layouts
    parts = {
        name: value[order] for name, value in vars(context.placement).items() if name != "labels"
    }
    return replace(
        context,
        labels=labels,
        box_counts=context.box_counts[order],
        cooccurrence=replace(
            context.cooccurrence, labels=labels, counts=context.cooccurrence.counts[square]
        ),
        multiplicity=Multiplicity(labels, context.multiplicity.histogram[order]),
        placement=Placement(labels, **parts),
        layouts=layouts
        and replace(layouts, labels=labels, label_ids=np.argsort(order)[layouts.label_ids]),
        distances=None if context.distances is None else context.distances[square],
    )
