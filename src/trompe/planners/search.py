"""The best labels for all helpers at once, among those that form a clique: branch and bound.

A node says which labels each helper may still take. Its bound lets every helper have its favourite.
If those fit together the node is solved; if not, it splits on one thing that does not fit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trompe.boxes import Bools, Floats, Ints
from trompe.planners.cliques import LabelGraph

Objective = Callable[[Floats], tuple[float, ...]]

CUT_SHORT = "The search reached its limit, so a better plan may exist."

_MOST_NODES = 3_000
_MOST_CELLS = 50_000_000  # helpers × labels × nodes, which bounds time and memory on huge scenes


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
