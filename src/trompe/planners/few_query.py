"""ZQA's Algorithm 2: one more helper changes after each query that does not fool the victim."""

from collections.abc import Iterator

from numpy.random import Generator

from trompe.context import Context
from trompe.plan import Plan
from trompe.planners.helpers import force_overlaps, target_companions, without_spare_targets
from trompe.planners.hide import plan_hiding
from trompe.planners.measures import measured
from trompe.planners.start import start_plan
from trompe.request import Request
from trompe.scene import Scene


def few_query_plans(
    scene: Scene, request: Request, context: Context, rng: Generator
) -> Iterator[Plan]:
    """The plans to try in turn, until the helpers run out. No answer of the victim shapes them."""
    if request.kind == "hide":
        return iter([measured(plan_hiding(scene, request, context), context)])
    plan, free = force_overlaps(start_plan(scene, request, context))
    plan = without_spare_targets(plan, context)
    companions = target_companions(plan, context)
    # All drawn now, so that other uses of the generator between queries change nothing.
    draws = [(index, companions[rng.integers(len(companions))]) for index in free if companions]
    return (measured(plan.relabel(dict(draws[:k])), context) for k in range(len(draws) + 1))


def plan_few_query(scene: Scene, request: Request, context: Context, rng: Generator) -> Plan:
    """The plan for the first query."""
    return next(few_query_plans(scene, request, context, rng))
