"""A made-up world with rules that a scene model can learn, and a test can state."""

from functools import cache

import numpy as np
from context.made_up import dataset_of

from trompe.context import build_context
from trompe.values.scene import Object, Scene

# Each label's width and height. Every pair of labels is seen together, in a few mixed scenes.
FARM = {"cow": (200, 130), "hen": (45, 45), "farmer": (60, 200)}
OFFICE = {"desk": (200, 130), "mug": (45, 45), "clerk": (60, 200)}
SIZES = FARM | OFFICE


def placed(*labels, rng=None):
    rng = rng or np.random.default_rng(0)
    objects = []
    for label in labels:
        sides = SIZES[label] * rng.uniform(0.8, 1.2, 2)
        corner = rng.uniform(0, (640, 480) - sides)
        objects.append(Object(label, (*corner, *(corner + sides)), 1 / (1 + len(objects))))
    return Scene(640, 480, objects)


def town_scenes(count, seed):
    rng = np.random.default_rng(seed)
    kinds = [list(FARM if number % 2 else OFFICE) for number in range(count)]
    return [placed(*rng.choice(kind, rng.integers(2, 7)).tolist(), rng=rng) for kind in kinds]


def town_dataset(count=400):
    return dataset_of([*town_scenes(count, 0), *[placed(*SIZES)] * 3], list(SIZES))


@cache
def town():
    return build_context(town_dataset(), name="town")
