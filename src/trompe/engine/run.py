"""The path. `attack`, `study`, `audit` and the PSPM's measurement all take it.

image ─detect─▶ Scene ─plan─▶ Plan ─perturb─▶ 8-bit image ─detect─▶ Scene ─judge─▶ Verdict

`Setup.case` takes the first step. A `Record` takes the others, each only if its store lacks it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from trompe.engine.attacker import Attacker
from trompe.engine.searches import Attack
from trompe.engine.store import Attempt, Record, attack_together
from trompe.engine.verdict import Verdict, Victim
from trompe.errors import TrompeError
from trompe.values.request import HIGHEST_EPS, Budget


@dataclass(frozen=True)
class Method:
    """An attacker at one ε, and the search that repeats its attack, if any does."""

    attacker: Attacker
    eps: Budget
    search: Attack | None = None


def run(record: Record, method: Method, victims: Sequence[Victim]) -> tuple[Attempt, list[Verdict]]:
    plan = record.plan(method.attacker)
    eps = HIGHEST_EPS if method.eps == "min" else method.eps
    if method.search:
        attempt = method.search(record, plan, eps, victims)
    else:
        attempt = record.attack(method.attacker, plan, eps)
    return attempt, [record.verdict(victim, attempt) for victim in victims]


def run_ahead(records: Sequence[Record], method: Method) -> None:
    """Perturb several cases in one batch. A failure is left for its own case to meet in `run`."""
    if len(records) > 1 and not method.search:
        with suppress(TrompeError):
            jobs = [(record, record.plan(method.attacker)) for record in records]
            attack_together(method.attacker, jobs, int(method.eps))
