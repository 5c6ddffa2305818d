"""Each fault ends in one clear line, and leaves the finished work as it was."""

import errno
import os
import shutil
from itertools import count

import pytest
from studies.lab import DETECTOR, ZQA, error_line, lines, where

from trompe.studies.folder import Folder


@pytest.mark.parametrize("writes", [0, 2, 6, 12])
def test_a_full_disk(lab, cli, calls, monkeypatch, writes):
    plain, sync, written = lab.run("plain"), os.fsync, count()
    calls.clear()

    def sync_until_full(descriptor):
        if next(written) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_until_full)
        assert "make room and run again" in error_line(cli("study", lab.write(), "--out", lab.out))
    assert not list(lab.out.rglob("*.partial"))
    assert lab.run() == plain
    assert calls["attacks"] <= 3 + 1  # only the one in hand is lost


def test_an_unreadable_image(lab, cli, calls):
    (folder := lab.folder / "few").mkdir()
    for number in range(3):
        shutil.copy(lab.world.images / f"test{number}.png", folder)
    plain, whole = lab.run("plain", images="few"), (folder / "test1.png").read_bytes()
    (folder / "test1.png").write_bytes(whole[:200])

    line = error_line(cli("study", lab.write(images="few"), "--out", lab.out))
    assert "1 of 3 cases failed" in line and "test1.png" in line
    assert where(lab.rows(), status="done") == [row for row in plain if "test1" not in row["image"]]
    assert "test1.png" in (lab.out / "report.html").read_text("utf-8")

    (folder / "test1.png").write_bytes(whole)
    calls.clear()
    assert lab.run(images="few") == plain
    assert calls["attacks"] == 1


@pytest.mark.parametrize("role", ["victims", "surrogates"])
@pytest.mark.parametrize("fails_on", ["everything", "a clean image", "an attacked image"])
def test_a_detector_that_raises(lab, cli, calls, role, fails_on):
    settings = {role: [lab.own("detector", DETECTOR)], "objects": [2, 3]}
    plain = lab.run("plain", **settings)
    picture = {
        "everything": "",
        "a clean image": lines(lab.folder / "plain" / "cases.jsonl")[1]["picture"],
        "an attacked image": plain[1]["attacked"].removeprefix("images/").removesuffix(".png"),
    }[fails_on]
    (lab.folder / "broken").write_text(picture)
    calls.clear()

    line = error_line(cli("study", lab.write(**settings), "--out", lab.out))
    assert "detector failed: RuntimeError: the licence has expired" in line
    assert where(lab.rows(), status="done") == (plain[::2] if picture else [])

    (lab.folder / "broken").unlink()
    assert lab.run(**settings) == plain
    assert calls["attacks"] == 3


def test_a_perturber_that_raises_is_tried_once_a_case_and_spares_the_other_methods(lab, cli, calls):
    broken = {"name": "broken", "perturber": lab.own("perturber", "def perturber(*_): 1 / 0")}
    path = lab.write(methods=[broken, ZQA], victims=[lab.toy, lab.other])
    assert "ZeroDivisionError" in error_line(cli("study", path, "--out", lab.out))
    assert {(row["method"], row["status"]) for row in lab.rows()} == {
        ("broken", "failed"),
        ("zqa+pgd", "done"),
    }
    assert calls["attacks"] == 6


def test_someone_elses_files_are_left_alone(lab, cli):
    lab.out.mkdir()
    (lab.out / "summary.csv").write_text("mine")
    for extra in ([], ["--dry-run"]):
        result = cli("study", lab.write(), "--out", lab.out, *extra)
        assert "write to another folder" in error_line(result)
    assert [path.read_text() for path in lab.out.iterdir()] == ["mine"]


def test_a_second_process_is_turned_away(lab, cli):
    rows = lab.run()
    with Folder(lab.out).opened():
        for command in (["study", lab.write(cases=5), "--out", lab.out], ["report", lab.out]):
            assert "another process is working on" in error_line(cli(*command))
    assert lab.rows() == rows
    assert len(lines(lab.out / "cases.jsonl")) == 3
