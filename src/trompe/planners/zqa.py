"""ZQA's planner: helpers get random labels that have been seen with the target."""

from collections.abc import Sequence

from numpy.random import Generator

from trompe.context import Context
from trompe.plan import Plan
from trompe.planners.cliques import LabelGraph
from trompe.planners.helpers import (
    force_overlaps,
    settled_labels,
    target_companions,
    without_spare_targets,
)
from trompe.planners.start import barred_labels, start_plan
from trompe.request import Request
from trompe.scene import Scene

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
