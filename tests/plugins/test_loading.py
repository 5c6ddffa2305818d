import pytest

from trompe import TrompeError
from trompe.plugins.loading import Spec, load_custom, load_plugin

TABLE = {"pgd": "trompe.perturbers.pgd:pgd"}
PARTS = """
import neighbour

def helper(): return 1
def first(scene, *, gain=1): return helper() * gain
def second(scene): return 2
"""


def test_only_a_comma_before_a_key_separates():
    spec = Spec.parse(r" yolox:C:\a,b.onnx, threshold = 0.4,agnostic=True,labels=x,y.txt")
    options = {"threshold": 0.4, "agnostic": True, "labels": "x,y.txt"}
    assert spec == Spec(r"yolox:C:\a,b.onnx", options) == Spec.parse(str(spec))


def test_our_options_are_tidied_and_checked():
    assert load_plugin("perturber", "PGD,Step-Size=1", TABLE).options == {"step_size": 1.0}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("pdg", 'did you mean "pgd"'),
        ("pgd,step=3", 'did you mean "steps"'),
        ("pgd,steps=-1", "option steps"),
        ("python:parts.py", "is incomplete"),
        ("python:absent.py:first", "no such file"),
        ("python:parts.py:frist", 'did you mean "first"'),
        ("python:parts.py:first,gian=2", 'did you mean "gain"'),
        ("python:parts.py:neighbour", "is not a function"),
        ("python:broken.py:first", "SyntaxError"),
    ],
)
def test_mistakes(folder, given, message):
    (folder / "broken.py").write_text("def first(:")
    with pytest.raises(TrompeError, match=message):
        load_plugin("perturber", given, TABLE, folder)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    (tmp_path / "neighbour.py").write_text("")
    return tmp_path


def test_a_part_gets_its_options_and_only_the_keywords_that_it_names(folder):
    assert load_plugin("planner", "python:parts.py:first,gain=3", {}, folder)(None, pspm=0) == 3


@pytest.mark.parametrize(
    ("name", "text", "changes"),
    [
        ("parts.py", PARTS.replace("return 1", "return 5"), True),
        ("neighbour.py", "LIMIT = 2", True),
        ("parts.py", PARTS.replace("return 2", "return 5"), False),
        ("parts.py", f"# A comment\n{PARTS}", False),
    ],
)
def test_the_hash_follows_what_a_part_depends_on(folder, name, text, changes):
    before = load_custom("python:parts.py:first", folder)[1]
    (folder / name).write_text(text)
    assert (load_custom("python:parts.py:first", folder)[1] != before) == changes


def test_an_edited_file_is_run_afresh(folder):
    assert load_custom("python:parts.py:second", folder)[0](None) == 2
    (folder / "parts.py").write_text(PARTS.replace("return 2", "return 5"))
    assert load_custom("python:parts.py:second", folder)[0](None) == 5
