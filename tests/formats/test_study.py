"""study-N is a study's folder in format N. Every later version must still report on it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from studies.lab import error_line, lines


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("study-1"), tmp_path / "moved")


def test_a_stored_study_reports_without_its_models(stored, cli):
    (cell,) = cli("report", stored, "--json").json[0]["summary"]
    assert (cell["method"], cell["cases"], cell["n"], cell["fooled"]) == ("zqa+pgd", 2, 1, 1)
    done, empty = lines(stored / "results.jsonl")
    assert (done["image"], done["target"], empty["status"]) == (
        "clean/0.png",
        "zebra",
        "unattackable",
    )
    assert "| clean |  | 100.0 / 100.0 (n=2) |" in (stored / "tables.md").read_text("utf-8")
    page = (stored / "report.html").read_text("utf-8")
    assert 'alt="clean"' in page and 'alt="attacked"' in page


def test_it_reports_without_its_images_too(stored, cli):
    for name in ("clean", "images"):
        shutil.rmtree(stored / name)
    assert cli("report", stored).code == 0
    page = (stored / "report.html").read_text("utf-8")
    assert re.search(r"was fooled [^;<]*in 1 of 1 cases", page)


def test_a_newer_format_is_refused(stored, cli):
    manifest = json.loads((stored / "study.json").read_text("utf-8"))
    (stored / "study.json").write_text(json.dumps(manifest | {"version": 99}))
    assert "upgrade Trompe" in error_line(cli("report", stored))


def test_it_is_judged_again_by_the_strict_verdict(stored, cli):
    for path in stored.glob("store/*.json"):
        record = json.loads(path.read_text())
        for row in (row for one in record["judged"].values() for row in one["rows"] if row["hit"]):
            (victim,) = (item for item in row["plan"]["objects"] if item["role"] == "victim")
            row["scene"]["objects"].append({"label": victim["was"], "box": victim["box"]})
        path.write_text(json.dumps(record))
    (cell,) = cli("report", stored, "--json").json[0]["summary"]
    assert (cell["n"], cell["fooled"], cell["appeared_rate"]) == (1, 0, 1)


def test_a_study_of_version_2_reports(tmp_path, cli):
    stored = shutil.copytree(Path(__file__).with_name("study-2"), tmp_path / "moved")
    (cell,) = cli("report", stored, "--json").json[0]["summary"]
    assert (cell["method"], cell["n"], cell["fooled"], cell["unnoticed_rate"]) == (
        "zqa+pgd",
        1,
        1,
        0,
    )
