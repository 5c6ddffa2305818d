"""The samples beside this file are of every version of each format, and must go on opening."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trompe
from trompe.engine.result import read_result

HERE = Path(__file__).parent


@pytest.mark.parametrize("sample", ["attack-1", "attack-2"])
def test_a_stored_attack_is_reported(cli, tmp_path, sample):
    shutil.copytree(HERE / sample, tmp_path / "run")
    assert cli("report", tmp_path / "run").code == 0
    page = (tmp_path / "run/report.html").read_text()
    assert "cup → zebra" in page
    assert page.count("data:image/jpeg") == 3


def test_a_calibration_of_version_1_opens():
    calibration = trompe.load_calibration(HERE / "calibration-1.cal")
    assert calibration.signals == ("fading", "appearing", "grain")
    assert calibration.assess(np.full(3, 99.0)).p_value == pytest.approx(1 / 5)


@pytest.mark.parametrize("sample", ["audit-1", "audit-2"])
def test_a_stored_audit_is_compared(sample):
    clean, attacked, *_ = trompe.compare(HERE / sample, HERE / sample).gates
    assert (clean.old, clean.change.n, clean.decision) == (1, 2, "too few cases")
    assert 0 < attacked.old < 1


@pytest.mark.parametrize("sample", ["audit-1", "audit-2"])
def test_a_stored_audit_is_reported(cli, tmp_path, sample):
    shutil.copytree(HERE / sample, tmp_path / "audit")
    assert cli("report", tmp_path / "audit").code == 0
    assert "100%" in (tmp_path / "audit/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("sample", "command"),
    [("attack-1/result.json", ["report"]), ("audit-1/summary.json", ["compare", HERE / "audit-1"])],
)
def test_a_later_version_is_refused_and_not_misread(cli, tmp_path, sample, command):
    stored = json.loads((HERE / sample).read_text())
    (tmp_path / Path(sample).name).write_text(json.dumps(stored | {"version": 99}))
    done = cli(*command, tmp_path)
    assert (done.code, "upgrade Trompe" in done.err) == (2, True)


def test_an_attack_of_version_1_is_judged_again_by_the_strict_verdict(tmp_path):
    stored = json.loads((HERE / "attack-1/result.json").read_text())
    (before,) = read_result(HERE / "attack-1/result.json")["verdicts"]
    gained = {"appeared": True, "unnoticed": before["fooled"], "clean_objects": 2, "surviving": 0}
    assert before == stored["verdicts"][0] | gained
    still_there = {"label": "cup", "box": stored["request"]["object"], "score": 0.9}
    stored["verdicts"][0]["scene"]["objects"].append(still_there)
    (tmp_path / "result.json").write_text(json.dumps(stored))
    (after,) = read_result(tmp_path / "result.json")["verdicts"]
    assert (after["appeared"], after["hit"], after["fooled"]) == (True, False, False)
