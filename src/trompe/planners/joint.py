"""Our own planner: the plan that is easiest to carry out, among those that look natural."""

from collections import Counter

import numpy as np
from numpy.random import Generator

from trompe.context import Context, Pspm
from trompe.errors import TrompeError
from trompe.planners.cliques import CUT_SHORT, LabelGraph, best_clique
from trompe.planners.helpers import preference_order, settled_labels, without_spare_targets
from trompe.planners.start import barred_labels, start_plan
from trompe.planners.zqa import labelled_from
from trompe.values.boxes import Floats, Ints
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene

_LEAST_CHANCE = 1e-3
_ODD_PLACE = 1_000.0  # dearer than many changes, so a label sits oddly only as a last resort


def plan_joint(
    scene: Scene,
    request: Request,
    context: Context,
    rng: Generator,
    pspm: Pspm | None = None,
    *,
    margin: int = 2,
) -> Plan:
    """The cheapest labels whose pairs were all seen over η + `margin` times, in usual numbers.

    Where there are none, the margin is halved down to 0, and then the numbers are let go.
    """
    if margin < 0:
        raise TrompeError(f"the margin is a number of times that a pair was seen, so not {margin}")
    plan = start_plan(scene, request, context)
    free = sorted(plan.helpers, key=lambda index: -plan.objects[index].score)
    settled, barred = settled_labels(plan, free), barred_labels(plan)
    graph = LabelGraph(context, settled, barred)
    if not free or not graph.names:
        return without_spare_targets(plan, context)

    sources = [scene.labels[index] for index in free]
    gains = -_costs(sources, scene.centres[free], graph.names, context, pspm)
    preferences = preference_order(gains, sources, graph.names, context)
    usual = _capacities(scene, settled, graph.names, context)
    halvings = [margin >> shift for shift in range(margin.bit_length() + 1)]
    for kept, capacities in [*((kept, usual) for kept in halvings), (0, None)]:
        strict = LabelGraph(context.at(context.cooccurrence.eta + kept), settled, barred)
        if not strict.has_clique(len(free)):
            continue
        found = best_clique(strict, gains, preferences, capacities=capacities)
        if found.labels is None:
            continue
        concessions = {
            f"No plan was found with a margin of {margin}; this one has {kept}.": kept < margin,
            "No plan was found in which every label has a usual number.": capacities is None,
            CUT_SHORT: not found.proven,
        }
        plan = plan.noting(*(note for note, made in concessions.items() if made), margin=kept)
        return labelled_from(strict, plan, free, found.labels, context)
    return labelled_from(graph, plan, free, graph.label_in_turn(list(preferences)), context)


def _costs(
    sources: list[str], centres: Floats, labels: list[str], context: Context, pspm: Pspm | None
) -> Floats:
    """[helpers, labels]: 0 to stay, and to change 1 plus how hard that change is."""
    rows, columns = context.labels.positions(sources), context.labels.positions(labels)
    if pspm is not None:
        hardness = -np.log(np.maximum(pspm.table(sources, labels), _LEAST_CHANCE))
    elif context.distances is not None:
        hardness = context.distances[np.ix_(rows, columns)] / 2  # GLOW: near labels are easier
    else:
        hardness = np.zeros((len(rows), len(columns)))
    placement = context.placement
    odd = [placement.log_density(label, centres) < placement.floor(label) for label in labels]
    return np.where(np.equal.outer(rows, columns), 0, 1 + hardness + _ODD_PLACE * np.transpose(odd))


def _capacities(scene: Scene, settled: list[str], labels: list[str], context: Context) -> Ints:
    """How many helpers may take each label. As many as the scene really has is never too many."""
    real, used = Counter(map(label_key, scene.labels)), Counter(map(label_key, settled))
    usual = context.multiplicity.most_plausible
    return np.array(
        [max(usual(name), real[label_key(name)]) - used[label_key(name)] for name in labels]
    )
