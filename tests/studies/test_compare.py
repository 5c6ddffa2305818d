"""The gate, on summaries that are written by hand."""

import json

import numpy as np
import pytest

import trompe


@pytest.fixture
def summary(tmp_path):
    def write(name, found, part="whitebox", surrogates=(), **entry):
        images = {
            str(at): {
                "name": f"{at}.png",
                "objects": [["cup", bool(hit)]],
                "truth": "a",
                "reports": 1,
            }
            | entry
            for at, hit in enumerate(found)
        }
        study = {"ladder": [], "recall_under_attack_by_image": dict.fromkeys(images, 0.3)}
        whole = {"kind": "trompe audit", "version": 1, "clean_images": images}
        whole |= {"studies": {part: study}, "surrogates": list(surrogates)}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(whole))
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


def test_more_false_reports_fail(summary):
    gates = trompe.compare(summary("old", [1] * 50), summary("new", [1] * 50, reports=6)).gates
    assert [gate.decision for gate in gates] == ["pass", "pass", "fail"]
    assert (gates[2].old, gates[2].new) == (1, pytest.approx(1 / 6))


def test_unlike_audits_are_refused(summary):
    with pytest.raises(trompe.TrompeError, match=r"other annotations of 0\.png"):
        trompe.compare(summary("old", [1]), summary("new", [1], truth="b"))
    with pytest.raises(trompe.TrompeError, match="other surrogates"):
        trompe.compare(*(summary(name, [1], "transfer", [name]) for name in "ab"))
