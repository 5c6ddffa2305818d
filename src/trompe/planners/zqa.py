"""ZQA's planners: helpers get labels that have been seen with the target."""

from collections.abc import Iterator, Sequence
from typing import Literal

from numpy.random import Generator

from trompe.context import Context, Pspm
from trompe.errors import TrompeError
from trompe.planners.cliques import CUT_SHORT, LabelGraph, best_clique, by_minimum, by_sum
from trompe.planners.helpers import (
    force_overlaps,
    preference_order,
    settled_labels,
    target_companions,
    without_spare_targets,
)
from trompe.planners.start import barred_labels, measured, plan_hiding, start_plan
from trompe.plugins.traits import declares
from trompe.values.boxes import Floats, Ints
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene

NO_COMPANIONS = "No label was seen with the target often enough, so the helpers keep their own."


def plan_zqa(
    scene: Scene, request: Request, context: Context, rng: Generator, *, literal: bool = False
) -> Plan:
    """Each helper draws among the labels that keep a clique; with `literal`, among all of T."""
    plan, free = force_overlaps(start_plan(scene, request, context))
    if literal:
        companions = target_companions(plan, context)
        if free and not companions:
            return without_spare_targets(plan, context).noting(NO_COMPANIONS)
        return plan.relabel({index: companions[rng.integers(len(companions))] for index in free})
    graph = LabelGraph(context, settled_labels(plan, free), barred_labels(plan))
    if not graph.names:
        return without_spare_targets(plan, context)
    chosen = graph.label_in_turn([rng.permutation(len(graph.names)) for _ in free])
    return labelled_from(graph, plan, free, chosen, context)


def labelled_from(
    graph: LabelGraph, plan: Plan, free: list[int], chosen: Sequence[int], context: Context
) -> Plan:
    """The plan with the free helpers' labels filled in, and a note if it is not a clique."""
    plan = plan.relabel({index: graph.names[at] for index, at in zip(free, chosen, strict=True)})
    if pair := context.cooccurrence.offending_pair(plan.labels):
        outcome = "was found within the search's limit" if graph.gave_up else "exists"
        return plan.noting(f"No consistent plan {outcome}; in this one, {pair}.")
    return plan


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


def few_query_plans(
    scene: Scene, request: Request, context: Context, rng: Generator
) -> Iterator[Plan]:
    """The plans to try in turn, until the helpers run out (Algorithm 2).

    No answer of the victim shapes them.
    """
    if not request.needs_context:
        return iter([measured(plan_hiding(scene, request, context), context)])
    plan, free = force_overlaps(start_plan(scene, request, context))
    plan = without_spare_targets(plan, context)
    companions = target_companions(plan, context)
    # All drawn now, so that other uses of the generator between queries change nothing.
    draws = [(index, companions[rng.integers(len(companions))]) for index in free if companions]
    return (measured(plan.relabel(dict(draws[:k])), context) for k in range(len(draws) + 1))


@declares(further_plans=few_query_plans)
def plan_few_query(scene: Scene, request: Request, context: Context, rng: Generator) -> Plan:
    """The plan for the first query."""
    return next(few_query_plans(scene, request, context, rng))
