"""How many of a label one image holds: ten books are ordinary, and ten beds are not."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trompe.boxes import Ints
from trompe.labels import Labels

_LAST_BIN = 100
_RARE_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Multiplicity:
    """`histogram[a, n]` images hold n of label a. The last column also counts those with more."""

    labels: Labels
    histogram: Ints

    def images_holding(self, label: str, at_least: int = 1) -> int:
        return int(self.histogram[self.labels.position(label), min(at_least, _LAST_BIN) :].sum())

    def most_plausible(self, label: str) -> int:
        """The largest number that over 1% of the images with this label reach."""
        reaching = np.cumsum(self.histogram[self.labels.position(label), :0:-1])
        return int((reaching > _RARE_SHARE * reaching[-1]).sum())


def count_multiplicity(numbers: Any) -> Ints:
    """The histogram, from the sparse [images, labels] matrix of numbers of objects."""
    images, labels = numbers.shape
    entries = numbers.tocoo()
    histogram = np.zeros((labels, _LAST_BIN + 1), dtype=np.int64)
    np.add.at(histogram, (entries.col, np.minimum(entries.data, _LAST_BIN)), 1)
    histogram[:, 0] = images - histogram.sum(axis=1)
    return histogram
