"""The planners that the papers compare with, none of which consults the context."""

from numpy.random import Generator

from trompe.context import Context
from trompe.planners.helpers import force_overlaps, without_spare_targets
from trompe.planners.start import barred_labels, start_plan
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene


def plan_single(scene: Scene, request: Request, context: Context, rng: Generator) -> Plan:
    """Helpers keep their labels (GLOW's TOG)."""
    return without_spare_targets(start_plan(scene, request, context), context)


def plan_agnostic(scene: Scene, request: Request, context: Context, rng: Generator) -> Plan:
    """Each helper gets a uniformly random label (ZQA's Context-Agnostic)."""
    plan, free = force_overlaps(start_plan(scene, request, context))
    barred = barred_labels(plan)
    labels = [label for label in context.labels.by_name() if label not in barred]
    if not labels:
        return without_spare_targets(plan, context)
    return plan.relabel({index: labels[rng.integers(len(labels))] for index in free})


def plan_same(scene: Scene, request: Request, context: Context, rng: Generator) -> Plan:
    """Every helper gets the target (GLOW's TOG+SAME); of mixed targets, each in turn."""
    plan = start_plan(scene, request, context)
    targets = [plan.objects[index].label for index in plan.victims]
    return plan.relabel({index: targets[n % len(targets)] for n, index in enumerate(plan.helpers)})
