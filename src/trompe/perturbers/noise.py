"""The control: a perturbation of the same size that aims at nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from trompe.perturbers import Perturbed
from trompe.plugins.traits import declares
from trompe.values.images import Image


@declares(needs_gradients=False)
def noise(
    images: Sequence[Image], plans: object, surrogates: object, eps: int, rngs: Sequence[Generator]
) -> list[Perturbed]:
    """Every value moves by ε, up or down at random."""
    results = []
    for image, rng in zip(images, rngs, strict=True):
        signs = rng.integers(0, 2, image.shape, dtype=np.int16) * 2 - 1
        results.append(Perturbed((image + signs * eps).clip(0, 255).astype(np.uint8), 0))
    return results
