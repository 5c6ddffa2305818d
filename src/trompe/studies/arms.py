"""A study's methods: their names, their options, and the keys that their work is stored by."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from trompe.errors import TrompeError
from trompe.loops.method import Budget, Method
from trompe.planners import DEFAULT_PLANNER
from trompe.plugins.loading import Plugin, Spec
from trompe.studies.config import Study


@dataclass(frozen=True)
class Arm:
    """One method of a study. Its keys hold all that decides a plan, and an attack on one."""

    name: str
    method: Method
    budgets: tuple[Budget, ...]
    plan_key: str
    attack_key: str


def identity_of(component: Plugin) -> Any:
    """A user's part is known by its source, so that moving its file redoes nothing."""
    return component.source_hash or component.name, dict(component.options)


def method_names(study: Study) -> list[str]:
    """`planner+perturber`, with the options where two would otherwise be alike.

    Tables that are named alike are one method, as long as their budgets differ.
    """
    tables = study.methods
    short = [t.name or f"{t.planner or DEFAULT_PLANNER}+{t.perturber}" for t in tables]
    unnamed = {"name", "planner", "perturber", "eps"}
    names = []
    for name, table in zip(short, tables, strict=True):
        options = table.model_dump(exclude=unnamed, exclude_defaults=True)
        names.append(name if short.count(name) == 1 or table.name else str(Spec(name, options)))
    cells = Counter(
        (name, eps) for name, t in zip(names, tables, strict=True) for eps in t.eps or study.eps
    )
    if repeated := [name for (name, _), count in cells.items() if count > 1]:
        raise TrompeError(f'two [[methods]] are both "{repeated[0]}"; give each a name')
    return names
