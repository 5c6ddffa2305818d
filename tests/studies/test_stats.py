import pytest
from scipy.stats import binomtest

from trompe.studies.stats import Rate, paired_difference


@pytest.mark.parametrize(("successes", "n"), [(0, 5), (5, 5), (37, 100)])
def test_the_interval_is_wilsons(successes, n):
    expected = binomtest(successes, n).proportion_ci(method="wilson")
    assert Rate(successes, n).interval == pytest.approx(tuple(expected), abs=1e-6)


def test_no_cases_give_no_rate():
    assert Rate.of([]).to_dict() == {"rate": None, "low": 0, "high": 1, "n": 0}


def test_a_difference_needs_enough_pairs_to_be_clear():
    assert not paired_difference([1, 1], [0, 0]).is_clear
    assert paired_difference([1] * 20, [0] * 10 + [1] * 10).is_clear
    same = paired_difference([1] * 5, [1] * 5)
    assert same.low < same.value == 0 < same.high
