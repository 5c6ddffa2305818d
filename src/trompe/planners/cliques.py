"""Labelling helpers so that the whole scene is a clique: one by one, or the best of all at once.

The best is found by branch and bound. A node says which labels each helper may still take, and its
bound lets every helper have its favourite. If those do not fit together, it splits on one misfit.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trompe.context import Context
from trompe.values.boxes import Bools, Floats, Ints
from trompe.values.labels import Labels

_MOST_STEPS = 20_000
Objective = Callable[[Floats], tuple[float, ...]]

CUT_SHORT = "The search reached its limit, so a better plan may exist."

_MOST_NODES = 3_000
_MOST_CELLS = 50_000_000  # helpers × labels × nodes, which bounds time and memory on huge scenes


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


class Found(NamedTuple):
    labels: list[int] | None
    proven: bool  # that nothing is better; False if the search reached its limit


class _Node(NamedTuple):
    bound: tuple[float, ...]
    favourites: Ints  # [helpers]
    open: Bools  # [helpers, labels]


def by_sum(gains: Floats) -> tuple[float, ...]:
    return (round(float(gains.sum()), 9),)


def by_minimum(gains: Floats) -> tuple[float, ...]:
    """The weakest helper decides, and the sum settles the many ties that this leaves."""
    return float(gains.min()), *by_sum(gains)


def best_clique(
    graph: LabelGraph,
    gains: Floats,
    preferences: Ints,
    objective: Objective = by_sum,
    capacities: Ints | None = None,
) -> Found:
    """`gains` is [helpers, labels], and each row of `preferences` lists labels by falling gain.

    `capacities` limits how many helpers may take each label.
    """
    helpers = np.arange(len(gains))
    ranks = np.argsort(preferences, axis=1)
    most = np.where(graph.edges.diagonal(), len(gains), 1)
    room = most if capacities is None else np.minimum(most, capacities)

    def nodes(*choices: Bools) -> list[_Node]:
        found = []
        for choice in choices:
            if choice.any(axis=1).all():
                favourites = np.where(choice, ranks, len(room)).argmin(axis=1)
                found.append(_Node(objective(gains[helpers, favourites]), favourites, choice))
        return sorted(found, key=lambda node: node.bound)

    best: _Node | None = None
    greedy = np.array(graph.label_in_turn(list(preferences)))
    stack = nodes(np.tile((graph.clashes == 0) & (room > 0), (len(gains), 1)))
    if stack and stack[0].open[helpers, greedy].all():
        start = _Node(objective(gains[helpers, greedy]), greedy, stack[0].open)
        best = start if _split(start, graph, room) is None else None
    for _ in range(min(_MOST_NODES, _MOST_CELLS // gains.size)):
        if not stack:
            break
        node = stack.pop()
        if best is None or node.bound > best.bound:
            if (choices := _split(node, graph, room)) is None:
                best = node
            else:
                stack += nodes(*choices)
    return Found(None if best is None else best.favourites.tolist(), not stack)


def _split(node: _Node, graph: LabelGraph, room: Ints) -> list[Bools] | None:
    """Narrower nodes that keep every solution of this one; None if its favourites are one."""
    taken, numbers = np.unique(node.favourites, return_counts=True)
    clashing = ~graph.edges[np.ix_(taken, taken)] & ~np.eye(len(taken), dtype=bool)
    if clashing.any():
        # Either nobody takes the label, or nobody takes one that clashes with it.
        is_label = np.arange(len(room)) == (label := taken[(clashing @ numbers).argmax()])
        return [node.open & ~is_label, node.open & (graph.edges[label] | is_label)]
    if (numbers <= room[taken]).all():
        return None

    # Too many want one label: either the next of them does without it, or it is promised to them.
    label = taken[(numbers - room[taken]).argmax()]
    undecided = np.flatnonzero((node.favourites == label) & (node.open.sum(axis=1) > 1))
    promised = (node.favourites == label).sum() - len(undecided)
    without, kept = node.open.copy(), node.open.copy()
    if promised >= room[label]:
        without[node.open.sum(axis=1) > 1, label] = False
        return [without] if promised == room[label] else []
    without[undecided[0], label] = False
    kept[undecided[0]] = np.arange(len(room)) == label
    return [without, kept]
