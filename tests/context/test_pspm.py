import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from trompe.context import load_context, load_pspm, save_pspm
from trompe.errors import TrompeError
from trompe.pspm.fit import Sighting, _fit, fit_pspm

VOC = load_context("voc")


def simulated(number):
    """Attempts drawn from known chances, in which the last label is never a source."""
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(0, 1, (20, 1)) + rng.normal(0, 1, 20) - 3 * (VOC.distances - 0.8))
    pairs = zip(rng.integers(19, size=number), rng.integers(20, size=number), strict=True)
    attempts = [
        (VOC.labels[a], VOC.labels[b], rng.random() < truth[a, b], *rng.uniform(0.01, 1, 2))
        for a, b in pairs
    ]
    sightings = [Sighting(a, area, score, np.zeros(20)) for a, _, _, area, score in attempts]
    return truth, fit_pspm(VOC.labels, attempts, sightings, VOC.distances, {"eps": 1}, ["abc"])


def test_the_fit_is_scikit_learns_ridge_regression():
    rng = np.random.default_rng(0)
    design, spreads = rng.normal(size=(200, 3)), np.array([0.3, 1.0, 3.0])
    outcomes = rng.random(200) < expit(design @ [1, -2, 0.5])
    oracle = LogisticRegression(fit_intercept=False, tol=1e-10).fit(design * spreads, outcomes)
    found = _fit(csr_array(design), outcomes.astype(float), spreads)
    assert found.weights == pytest.approx(oracle.coef_[0] * spreads, abs=1e-4)


def test_sharing_evidence_beats_a_table_of_counts_and_knows_its_error():
    truth, pspm = simulated(800)
    error = pspm.chances - truth
    table = (pspm.successes + 1) / (pspm.trials + 2)
    assert (error**2).mean() < 0.4 * ((table - truth) ** 2).mean()
    assert (abs(error) < 2 * pspm.uncertainty).mean() > 0.85
    assert pspm.trials.sum() == 800 and (pspm.successes <= pspm.trials).all()


def test_a_label_never_seen_gets_a_less_certain_estimate():
    truth, pspm = simulated(800)
    assert not pspm.trials[-1].any()
    assert np.corrcoef(pspm.chances[-1], truth[-1])[0, 1] > 0.7
    assert pspm.uncertainty[-1].mean() > pspm.uncertainty[:-1].mean()


@pytest.mark.parametrize("outcome", [False, True])
def test_attacks_that_all_end_alike_still_give_chances(outcome):
    pspm = fit_pspm(
        ["ant", "bee"],
        [("ant", "bee", outcome, 0.0, 1.0)] * 30,
        [Sighting("ant", 0.0, 1.0, np.zeros(2))],
        None,
        {},
        [],
    )
    assert 0 < abs(pspm.chance("ant", "bee") - outcome) < 0.1


def test_a_saved_pspm_opens_as_it_was(tmp_path):
    pspm = simulated(30)[1]
    save_pspm(pspm, tmp_path / "m.pspm")
    opened = load_pspm(tmp_path / "m.pspm")
    assert (opened.digest, opened.measured_for, opened.images) == (
        pspm.digest,
        {"eps": 1},
        ("abc",),
    )
    assert (opened.trials == pspm.trials).all() and (opened.uncertainty == pspm.uncertainty).all()
    assert opened.chance("couch", "tv") == pspm.chance("sofa", "tvmonitor")
    with pytest.raises(TrompeError, match='no label "zebra"'):
        opened.chance("cat", "zebra")


def test_no_attempts_is_an_error():
    with pytest.raises(TrompeError, match="no object was attacked"):
        fit_pspm(["ant"], [], [], None, {}, [])


def test_a_head_start_tells_of_pairs_that_were_never_attacked():
    starts = np.linspace(-12, 0, 40)
    attempts = [("ant", "bee", start > -6, 0.1, 0.9, start) for start in starts]
    sighting = Sighting("cat", 0.1, 0.9, np.array([-1.0, -6, 2, -11]))
    pspm = fit_pspm(["ant", "bee", "cat", "dog"], attempts, [sighting], None, {}, [])
    assert pspm.chance("cat", "dog") < 0.2 < 0.8 < pspm.chance("cat", "ant")
