import numpy as np
import pytest
from hypothesis import given, strategies as st

from trompe import Calibration, TrompeError, load_calibration
from trompe.defences.calibration import require_enough_images


def calibration(values, rate):
    return Calibration(tuple("abcd"[: values.shape[1]]), values, rate, {}, ())


@given(
    st.integers(0, 9999),
    st.integers(20, 90),
    st.integers(1, 4),
    st.sampled_from([0.05, 0.1, 0.3]),
    st.booleans(),
)
def test_of_any_images_at_most_the_promised_share_is_flagged_by_the_others(
    seed, count, signals, rate, ties
):
    """For exchangeable images this is the promise itself, with no sampling error."""
    values = np.random.default_rng(seed).lognormal(size=(count, signals))
    values = values.round() if ties else values
    flagged = sum(
        calibration(np.delete(values, at, 0), rate).assess(values[at]).flagged
        for at in range(count)
    )
    assert flagged <= rate * count + 1e-9
    assert ties or flagged == int(rate * count + 1e-9)


def test_one_signal_far_out_is_enough_and_is_named():
    values = np.random.default_rng(0).normal(size=(60, 3)) * [1, 100, 0]
    assert calibration(values, 0.05).assess(np.array([9, 0, 0]))[::3] == (True, 0)
    assert calibration(values, 0.05).assess(np.array([0, 0, 1e-3]))[::3] == (True, 2)
    assert not calibration(values, 0.05).assess(np.array([-9, -900, 0])).flagged


@pytest.mark.parametrize(("rate", "fewest"), [(0.05, 19), (0.01, 99), (0.3, 3)])
def test_the_fewest_images_for_a_rate_can_just_flag(rate, fewest):
    require_enough_images(fewest, rate)
    values = np.arange(fewest, dtype=float)[:, None]
    assert calibration(values, rate).assess(np.array([999.0])).flagged
    assert not calibration(values[1:], rate).assess(np.array([999.0])).flagged
    with pytest.raises(TrompeError, match=f"at least {fewest}"):
        require_enough_images(fewest - 1, rate)


def test_it_comes_back_from_its_file(tmp_path):
    made = calibration(np.random.default_rng(0).normal(size=(30, 2)), 0.1)
    made.save(tmp_path / "guard.cal")
    assert load_calibration(tmp_path / "guard.cal").digest == made.digest
