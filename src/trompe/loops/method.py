"""One case through one method: a single attack, or the loop that the method asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from trompe.attacker import Attacker
from trompe.cases import Case
from trompe.errors import TrompeError
from trompe.loops.evade import first_unnoticed
from trompe.loops.few_query import DEFAULT_RETRIES, first_success
from trompe.loops.min_eps import smallest_eps
from trompe.planners import few_query_plans
from trompe.values.plan import Plan
from trompe.verdict import Verdict

T = TypeVar("T")
Budget = int | Literal["min"]


class Outcome(NamedTuple, Generic[T]):
    attempt: T
    queries: int = 0  # of the victim
    found_minimum: bool = False


@dataclass(frozen=True)
class Method:
    attacker: Attacker
    retries: int = DEFAULT_RETRIES
    evades: str | None = None  # the name of a defence

    @property
    def asks_victim(self) -> bool:
        return self.attacker.planner.name == "few-query"

    def check(self, eps: Budget) -> None:
        if self.asks_victim + (eps == "min") + (self.evades is not None) > 1:
            raise TrompeError(
                "few-query, ε = min and evading each repeat the attack; use one at a time"
            )

    def run(
        self,
        case: Case,
        plan: Plan,
        eps: Budget,
        attempt: Callable[[Plan, int], T],
        on_victims: Callable[[T], list[Verdict]],
        on_surrogates: Callable[[T], list[Verdict]],
    ) -> Outcome[T]:
        """Only few-query and the evader, which say so in `queries`, ever call `on_victims`."""
        if eps == "min":
            best, found = smallest_eps(
                lambda e: attempt(plan, e), lambda a: _all_fooled(on_surrogates(a))
            )
            return Outcome(best, found_minimum=found)
        if self.asks_victim:
            rng = case.generator(self.attacker.seed, "plan")
            plans = few_query_plans(case.scene, case.request, self.attacker.context, rng)
            budget = eps
            return Outcome(
                *first_success(
                    plans,
                    lambda p: attempt(p, budget),
                    lambda a: _all_fooled(on_victims(a)),
                    self.retries,
                )
            )
        if self.evades is not None:
            ranks: list[int] = []

            def rank(latest: T) -> int:
                verdicts = on_victims(latest)
                unnoticed = not any(v.defences[str(self.evades)].flagged for v in verdicts)
                ranks.append(_all_fooled(verdicts) * (1 + unnoticed))
                return ranks[-1]

            return Outcome(first_unnoticed(eps, lambda e: attempt(plan, e), rank), len(ranks))
        return Outcome(attempt(plan, eps))


def _all_fooled(verdicts: list[Verdict]) -> bool:
    return all(verdict.fooled or verdict.already_met for verdict in verdicts)
