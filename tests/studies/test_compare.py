"""The gate, on summaries that are written by hand."""

import json
from pathlib import Path

import numpy as np
import pytest

import trompe


@pytest.fixture
def summary(tmp_path):
    def write(name, found, about=(), attacked=None, **entry):
        images = {
            str(at): {"name": f"{at}.png", "found": int(hit), "count": 1, "truth": "a", "false": 0}
            | entry
            for at, hit in enumerate(found)
        }
        shares = [0.3] * len(images) if attacked is None else attacked
        whole = {"kind": "trompe audit", "version": 2, "clean_images": images, "doubts": []}
        whole["attacked_images"] = {
            str(at): {"recall": s, "quick": s} for at, s in enumerate(shares)
        }
        whole |= {"protocol": {"version": 2, "gradient": True}, "surrogate_fingerprints": []}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(whole | dict(about)))
        return path

    return write


@pytest.mark.parametrize("images", [10, 20, 40, 80])
def test_a_true_fall_of_a_tenth_seldom_passes(summary, images):
    rng, old = np.random.default_rng(images), summary("old", [True] * images)
    draws = rng.random((300, images)) > 0.1
    passed = [
        trompe.compare(old, summary("new", found)).gates[0].decision == "pass" for found in draws
    ]
    assert np.mean(passed) < 0.05
    assert trompe.compare(old, old).passed == (images >= 40)


@pytest.mark.parametrize("images", [10, 40])
def test_a_gain_is_certified_when_it_is_real_and_seldom_otherwise(summary, images):
    rng = np.random.default_rng(images)

    def certified(old, new):
        draws = (rng.binomial(3, share, images) / 3 for share in (old, new))
        both = (
            summary(name, [1] * images, attacked=one.tolist())
            for name, one in zip("ab", draws, strict=True)
        )
        return trompe.compare(*both, min_gain=0).gates[1].decision == "pass"

    assert np.mean([certified(0.3, 0.3) for _ in range(200)]) < 0.05
    assert np.mean([certified(0.05, 0.7) for _ in range(50)]) > 0.9


def test_more_false_reports_fail(summary):
    gates = trompe.compare(summary("old", [1] * 50), summary("new", [1] * 50, false=5)).gates
    assert [gate.decision for gate in gates] == ["pass", "pass", "fail", "pass"]
    assert (gates[2].old, gates[2].new) == (1, pytest.approx(1 / 6))


def test_unlike_audits_are_refused(summary):
    old = summary("old", [1])
    for new, words in (
        (summary("a", [1], truth="b"), r"other annotations of 0\.png"),
        (summary("b", [1], {"surrogate_fingerprints": ["x"]}), "other surrogates"),
        (summary("c", [1], {"protocol": {"version": 2, "gradient": False}}), "gave a gradient"),
        (
            summary("r", [1], {"protocol": {"version": 2, "revisions": {"pgd": 9}}}),
            "other protocols",
        ),
        (Path(__file__).parents[1] / "formats/audit-1", "other protocols"),
    ):
        with pytest.raises(trompe.TrompeError, match=words):
            trompe.compare(old, new)
