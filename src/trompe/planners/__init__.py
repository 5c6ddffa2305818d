"""Planners: (scene, resolved request, context, random generator) → a label for each object."""

from trompe.planners.make import DEFAULT_PLANNER, PLANNERS, load_planner, make_plan
from trompe.planners.resolve import resolve_request
from trompe.planners.start import start_plan
from trompe.planners.zqa import few_query_plans

__all__ = [
    "DEFAULT_PLANNER",
    "PLANNERS",
    "few_query_plans",
    "load_planner",
    "make_plan",
    "resolve_request",
    "start_plan",
]
