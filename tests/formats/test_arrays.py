"""The samples beside this file are of every version of each format, and must go on opening."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from trompe.context import load_context, load_pspm
from trompe.defences.scene import check_scene
from trompe.errors import TrompeError
from trompe.storage.archives import Format
from trompe.values.scene import Object, Scene

HERE = Path(__file__).parent
TABLE = Format("table", 1, "make-table")


def read(path, kind=TABLE):
    with kind.open(path) as content:
        return content


def test_a_context_of_version_1_opens():
    context = load_context(HERE / "context-1.ctx")
    assert context.labels == ("cat", "dog")
    assert context.cooccurrence.counts.tolist() == [[0, 2], [2, 1]]
    assert context.layouts.sizes.tolist() == [3, 1]
    assert context.distances[0, 1] > 0 and context.placement.density("cat", [0.5] * 4)[0] > 0
    assert context.scene_model is None and context.digest == "7d4067a10f90863c"


def test_a_context_of_version_2_opens_and_judges_as_it_did():
    context = load_context(HERE / "context-2.ctx")
    scene = Scene(640, 480, [Object("cow", (9, 9, 209, 139)), Object("mug", (300, 300, 345, 345))])
    assert context.scene_model.digest == "17910fea40b48866"
    assert check_scene(scene, context).score == pytest.approx(2.399, abs=1e-3)


def test_a_pspm_of_version_1_opens():
    pspm = load_pspm(HERE / "pspm-1.pspm")
    assert pspm.measured_for == {"surrogates": ["yolox:m.onnx"], "eps": 1, "perturber": "whitebox"}
    assert pspm.successes.tolist() == [[0, 1], [0, 0]]
    assert pspm.chance("cat", "dog") > pspm.chance("dog", "cat")


def test_the_file_is_at_the_path_given_and_the_same_each_time(tmp_path):
    for name in ("a", "b.dat", "b.dat"):
        TABLE.save(tmp_path / name, {"unit": "ε"}, {"x": np.arange(3)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b.dat"]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b.dat").read_bytes()
    assert np.load(tmp_path / "a")["x"].tolist() == [0, 1, 2]
    assert read(tmp_path / "a")[0]["unit"] == "ε"


def test_other_files_are_neither_read_nor_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    Format("list", 1, "make-list").save(tmp_path / "list", {}, {})
    for name in ("notes", "list"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(TrompeError, match="not a table; make one with make-table"):
            read(tmp_path / name)
        with pytest.raises(TrompeError, match="write to another place"):
            TABLE.save(tmp_path / name, {}, {})
        assert (tmp_path / name).read_bytes() == before


def test_a_newer_version_is_refused(tmp_path):
    Format("table", 2, "make-table").save(tmp_path / "new", {}, {})
    with pytest.raises(TrompeError, match="upgrade Trompe"):
        read(tmp_path / "new")


def test_pickles_and_cut_files_are_refused(tmp_path):
    TABLE.save(tmp_path / "t", {}, {})
    np.save(pickled := io.BytesIO(), np.array([{}], dtype=object))
    with zipfile.ZipFile(tmp_path / "t", "a") as archive:
        archive.writestr("x.npy", pickled.getvalue())
    with pytest.raises(TrompeError, match="is damaged"):
        read(tmp_path / "t")
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes()[:-30])
    with pytest.raises(TrompeError, match="cut short"):
        read(tmp_path / "t")
