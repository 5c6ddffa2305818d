"""ZQA-PSPM: helpers get the labels that they are likeliest to be turned into."""

from typing import Literal

from numpy.random import Generator

from trompe.boxes import Floats, Ints
from trompe.context import Context, Pspm
from trompe.errors import TrompeError
from trompe.plan import Plan
from trompe.planners.cliques import LabelGraph
from trompe.planners.helpers import (
    force_overlaps,
    preference_order,
    settled_labels,
    target_companions,
    without_spare_targets,
)
from trompe.planners.search import CUT_SHORT, best_clique, by_minimum, by_sum
from trompe.planners.start import barred_labels, start_plan
from trompe.planners.zqa import NO_COMPANIONS, labelled_from
from trompe.request import Request
from trompe.scene import Scene


def plan_zqa_pspm(
    scene: Scene,
    request: Request,
    context: Context,
    rng: Generator,
    pspm: Pspm | None = None,
    *,
    literal: bool = False,
    criterion: Literal["each", "mean", "min"] = "each",
) -> Plan:
    """Among cliques: the best for `each` helper in turn, the best `mean`, or the best `min`imum.

    With `literal`, each takes its best of T whatever the others take, which is best by all three.
    """
    if pspm is None:
        raise TrompeError(
            "zqa-pspm needs a PSPM; make one with trompe pspm build, then pass --pspm"
        )
    plan, free = force_overlaps(start_plan(scene, request, context))
    sources = [scene.labels[index] for index in free]

    def ranked(labels: list[str]) -> tuple[Floats, Ints]:
        chances = pspm.table(sources, labels)
        return chances, preference_order(chances, sources, labels, context)

    if literal:
        companions = target_companions(plan, context)
        if free and not companions:
            return without_spare_targets(plan, context).noting(NO_COMPANIONS)
        preferences = ranked(companions)[1]
        return plan.relabel(
            {at: companions[row[0]] for at, row in zip(free, preferences, strict=True)}
        )

    graph = LabelGraph(context, settled_labels(plan, free), barred_labels(plan))
    if not graph.names:
        return without_spare_targets(plan, context)
    chances, preferences = ranked(graph.names)
    chosen = graph.label_in_turn(list(preferences))
    if criterion != "each" and free and graph.has_clique(len(free)):
        found = best_clique(
            graph, chances, preferences, by_sum if criterion == "mean" else by_minimum
        )
        chosen = found.labels or chosen
        plan = plan if found.proven else plan.noting(CUT_SHORT)
    return labelled_from(graph, plan, free, chosen, context)
