from hypothesis import given, strategies as st

from trompe.loops.min_eps import HIGHEST_EPS, smallest_eps


@given(st.integers(1, 2 * HIGHEST_EPS))
def test_it_finds_the_threshold_in_few_attempts(needed):
    tried = []
    found = smallest_eps(lambda eps: tried.append(eps) or eps, lambda eps: eps >= needed)
    assert found == (min(needed, HIGHEST_EPS), needed <= HIGHEST_EPS)
    assert len(tried) <= 12
