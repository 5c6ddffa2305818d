"""What was counted in the training images: ZQA's matrix G, and how many of a label meet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trompe.values.boxes import Bools, Floats, Ints
from trompe.values.labels import Labels, label_key

_LAST_BIN = 100
_RARE_SHARE = 0.01


class Pair(NamedTuple):
    first: str
    second: str
    times: int

    def __str__(self) -> str:
        if self.first == self.second:
            who = f'two of "{self.first}"'
        else:
            who = f'"{self.first}" and "{self.second}"'
        if self.times == 0:
            return f"{who} were never seen together (0 times)"
        return f"{who} were seen together {self.times:,} time{'s' if self.times > 1 else ''}"


@dataclass(frozen=True, eq=False)
class Cooccurrence:
    """`counts[a, b]` is G: the pairs of distinct objects, labelled a and b, that share an image."""

    labels: Labels
    counts: Ints
    eta: float = 0

    @cached_property
    def allowed(self) -> Bools:
        """The edges of the context graph."""
        return self.counts > self.eta

    @property
    def conditional(self) -> Floats:
        """p(b | a), a row for each a."""
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)

    def count(self, first: str, second: str) -> int:
        return int(self.counts[self.labels.position(first), self.labels.position(second)])

    def is_consistent(self, labels: Iterable[str]) -> bool:
        return self.offending_pair(labels) is None

    def offending_pair(self, labels: Iterable[str]) -> Pair | None:
        pair = self.rarest_pair(labels)
        return pair if pair is not None and pair.times <= self.eta else None

    def rarest_pair(self, labels: Iterable[str]) -> Pair | None:
        """Among objects with these labels, first by name on a tie. None with fewer than two."""
        positions = self.labels.positions(labels)
        if len(positions) < 2:
            return None
        present = np.array(sorted(set(positions), key=lambda at: label_key(self.labels[at])))
        counts = self.counts[np.ix_(present, present)].astype(np.float64)
        alone = np.flatnonzero(np.bincount(positions)[present] == 1)
        counts[alone, alone] = np.inf
        a, b = present[list(np.unravel_index(counts.argmin(), counts.shape))]
        return Pair(self.labels[a], self.labels[b], int(self.counts[a, b]))

    def conflicts(self, labels: Sequence[str]) -> Ints:
        """For each object, how many of the others it may not appear with."""
        positions = np.array(self.labels.positions(labels), dtype=np.int64)
        present, inverse, numbers = np.unique(positions, return_inverse=True, return_counts=True)
        barred = ~self.allowed[np.ix_(present, present)]
        return (barred @ numbers - barred.diagonal())[inverse]

    def companions(self, labels: Iterable[str]) -> list[str]:
        """The labels, in name order, that one more object could have beside all of these."""
        fits = self.allowed[self.labels.positions(labels)].all(axis=0)
        return sorted((self.labels[at] for at in np.flatnonzero(fits)), key=label_key)


def count_pairs(numbers: Any) -> Ints:
    """G, from the sparse [images, labels] matrix of how many of each label each image holds."""
    counts = (numbers.T @ numbers).toarray()  # Σ n_a·n_b
    np.fill_diagonal(counts, (counts.diagonal() - numbers.sum(axis=0)) // 2)  # Σ n_a(n_a − 1)/2
    return counts.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Multiplicity:
    """Ten books in one image are ordinary, and ten beds are not.

    `histogram[a, n]` images hold n of label a. The last column also counts those with more.
    """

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
