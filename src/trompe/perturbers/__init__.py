"""A perturber moves pixels so that the surrogates report a plan. It never sees a victim.

Its signature is `(images, plans, surrogates, eps, rngs, *, options) -> list[Perturbed]`. One that
names the keyword `extra_loss`, `on_step` or `reached` is given it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from trompe.plugins.loading import Plugin, PluginLike, load_plugin
from trompe.values.images import Image

PERTURBERS = {
    "whitebox": "trompe.perturbers.whitebox:whitebox",
    "transfer": "trompe.perturbers.transfer:transfer",
    "pgd": "trompe.perturbers.pgd:pgd",
    "tog": "trompe.perturbers.pgd:tog",
    "noise": "trompe.perturbers.noise:noise",
}

FOR_SURROGATES, FOR_OTHERS = "whitebox", "transfer"  # the defaults, by who the victims are

OnStep = Callable[[int, int], None]  # steps taken, and the most that will be


class Perturbed(NamedTuple):
    image: Image
    steps: int


def load_perturber(given: PluginLike, base: Path = Path(), **options: Any) -> Plugin:
    return load_plugin("perturber", given, PERTURBERS, base, **options)
