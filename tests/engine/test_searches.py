from types import SimpleNamespace

from hypothesis import given, strategies as st

from trompe.engine.searches import evading, few_query, smallest_eps
from trompe.engine.store import Attempt


def attack(record, plan, eps, victims):
    return Attempt(plan, f"{plan} at {eps}", eps, steps=1, seconds=0.5)


def record_where(fools, noticed=lambda picture: False):
    return SimpleNamespace(
        case=None,
        verdict=lambda victim, made, **_: SimpleNamespace(
            fooled=fools(victim, made), already_met=False
        ),
        findings=lambda victim, picture: {"guard": SimpleNamespace(flagged=noticed(picture))},
    )


@given(st.integers(1, 128))
def test_the_smallest_eps_is_found_in_few_attempts_without_asking_a_victim(needed):
    record = record_where(lambda victim, made: made.eps >= {"surrogate": needed}[victim])
    found = smallest_eps(attack, ["surrogate"])(record, "plan", 64, ["victim"])
    assert (found.eps, found.found_minimum) == (min(needed, 64), needed <= 64)
    assert (found.queries, found.seconds) == (0, found.steps / 2)
    assert found.steps <= 12


@given(st.integers(0, 9), st.integers(0, 9))
def test_few_query_stops_at_the_first_plan_that_fools_and_counts_its_queries(needed, retries):
    plans = SimpleNamespace(further_plans=lambda case: range(20))
    record = record_where(lambda victim, made: made.plan >= needed)
    found = few_query(attack, plans, retries)(record, None, 10, ["victim"])
    assert found.plan + 1 == found.queries == found.steps == min(needed, retries) + 1


def test_evading_keeps_the_faint_attack_unless_the_full_one_is_as_good():
    def found(fooling, noticed):
        record = record_where(lambda _, made: made.eps in fooling, lambda picture: noticed)
        made = evading(attack, "guard")(record, "plan", 9, ["victim"])
        return made.eps, made.queries

    assert found({3, 9}, noticed=False) == (3, 1)
    assert found({3, 9}, noticed=True) == found({9}, noticed=False) == (9, 2)
    assert found({3}, noticed=True) == (3, 2)


def test_a_search_can_wrap_another():
    plans = SimpleNamespace(further_plans=lambda case: range(20))
    record = record_where(lambda victim, made: made.plan + made.eps >= 6)
    found = smallest_eps(few_query(attack, plans, 2), ["surrogate"])(record, None, 64, ["victim"])
    assert (found.plan, found.eps, found.queries) == (2, 4, 12)
