"""The samples beside this file were written by version 1 of each format, and must go on opening."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trompe

HERE = Path(__file__).parent


def test_an_attack_of_version_1_is_reported(cli, tmp_path):
    shutil.copytree(HERE / "attack-1", tmp_path / "run")
    assert cli("report", tmp_path / "run").code == 0
    page = (tmp_path / "run/report.html").read_text()
    assert "cup → zebra" in page
    assert page.count("data:image/jpeg") == 3


def test_a_calibration_of_version_1_opens():
    calibration = trompe.load_calibration(HERE / "calibration-1.cal")
    assert calibration.signals == ("fading", "appearing", "grain")
    assert calibration.assess(np.full(3, 99.0)).p_value == pytest.approx(1 / 5)


def test_an_audit_of_version_1_is_compared():
    clean, attacked = trompe.compare(HERE / "audit-1", HERE / "audit-1").gates
    assert (clean.old, clean.change.n, clean.decision) == (1, 2, "too few cases")
    assert 0 < attacked.old < 1


@pytest.mark.parametrize(
    ("sample", "command"),
    [("attack-1/result.json", ["report"]), ("audit-1/summary.json", ["compare", HERE / "audit-1"])],
)
def test_a_later_version_is_refused_and_not_misread(cli, tmp_path, sample, command):
    stored = json.loads((HERE / sample).read_text())
    (tmp_path / Path(sample).name).write_text(json.dumps(stored | {"version": 2}))
    done = cli(*command, tmp_path)
    assert (done.code, "upgrade Trompe" in done.err) == (2, True)
