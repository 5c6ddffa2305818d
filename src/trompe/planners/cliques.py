"""Labelling helpers one by one so that the whole scene ends as a clique, if it can."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trompe.boxes import Bools, Ints
from trompe.context import Context
from trompe.labels import Labels

_MOST_STEPS = 20_000


class LabelGraph:
    """The context graph on the labels that helpers may take, numbered in name order."""

    def __init__(self, context: Context, settled: Sequence[str], barred: Labels) -> None:
        self.names = [label for label in context.labels.by_name() if label not in barred]
        positions = context.labels.positions(self.names)
        allowed = context.cooccurrence.allowed[:, positions]
        self.edges: Bools = allowed[positions]
        # For each label, how many of the objects that are already decided it may not join.
        self.clashes: Ints = (~allowed[context.labels.positions(settled)]).sum(axis=0)
        self._neighbours = [_as_bits(row) for row in self.edges]
        self._repeatable = _as_bits(self.edges.diagonal())
        self._steps = 0

    @property
    def gave_up(self) -> bool:
        """Finding a clique is NP-hard, so the search has a limit, which COCO and VOC never near."""
        return self._steps > _MOST_STEPS

    def has_clique(self, helpers: int) -> bool:
        return self._can_fill(_as_bits(self.clashes == 0), helpers)

    def label_in_turn(self, preferences: Sequence[Ints]) -> list[int]:
        """Each helper takes its first preference that leaves a clique possible for the rest.

        Where no clique exists, it takes the first of those that clash with the fewest objects.
        """
        possible = self.has_clique(len(preferences))
        clashes, chosen = self.clashes.copy(), []
        for done, preference in enumerate(preferences, start=1):
            best = preference[clashes[preference] == clashes.min()].tolist()
            safe = self._safe(best, _as_bits(clashes == 0), len(preferences) - done)
            chosen.append(next(safe, best[0]) if possible else best[0])
            clashes += ~self.edges[chosen[-1]]
        return chosen

    def _safe(self, labels: Iterable[int], options: int, helpers_left: int) -> Iterator[int]:
        return (at for at in labels if self._can_fill(options & self._neighbours[at], helpers_left))

    def _can_fill(self, options: int, helpers: int) -> bool:
        """Whether so many objects can take labels among `options` (a bit set) that all fit."""
        if helpers == 0 or options & self._repeatable:
            return True
        stack = [(options, helpers)]
        while stack and not self.gave_up:
            self._steps += 1
            options, helpers = stack.pop()
            if helpers == 0:
                return True
            if self._needs_colours(options, helpers):
                label = options.bit_length() - 1
                stack.append((options ^ (1 << label), helpers))
                stack.append((options & self._neighbours[label], helpers - 1))
        return False

    def _needs_colours(self, options: int, colours: int) -> bool:
        """A clique needs a colour for each label, so a colouring with fewer rules one out."""
        for _ in range(colours - 1):
            uncoloured = options
            while uncoloured:
                label = uncoloured.bit_length() - 1
                options ^= 1 << label
                uncoloured &= ~(self._neighbours[label] | 1 << label)
        return options != 0


def _as_bits(flags: Bools) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
