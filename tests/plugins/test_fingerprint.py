"""Whatever decides a plugin's output decides its identity."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest
import torch

import toy
import trompe
from trompe.plugins.fingerprint import fingerprint
from trompe.plugins.loading import load_plugin


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.fixture
def load(tmp_path):
    return lambda given, **options: load_plugin("planner", given, {}, tmp_path, **options)


@pytest.mark.parametrize(
    "given", ["f,weights=net.pt", "f,weights=nets", "default", "bound", "closed"]
)
def test_a_file_that_it_is_given_counts_by_its_content(write, load, tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    write(
        "mine.py",
        "from functools import partial\ndef f(weights): ...\ndef default(weights='net.pt'): ...\n"
        "bound = partial(f, 'net.pt')\nclosed = (lambda path: lambda: path)('net.pt')",
    )

    def identity(content):
        write("net.pt", content)
        write("nets/a.pt", content)
        return load(f"python:mine.py:{given}").identity

    assert identity("1") == load(f"python:mine.py:{given}").identity != identity("22")


def test_what_a_function_in_memory_holds_counts():
    def scaled(gain):
        return lambda scene: gain

    class Holder:
        def __init__(self, value):
            self.held = {"deep": [value]}

    def plain(scene, gain=1): ...

    for make in (scaled, Holder, lambda v: partial(plain, gain=v), lambda v: partial(plain, v)):
        for first, second in ((1, 2), (np.zeros(9999), np.eye(1, 9999, 5000)[0]), (len, sum)):
            assert fingerprint(make(first)) == fingerprint(make(first)) != fingerprint(make(second))
        assert fingerprint(make(torch.zeros(2))) != fingerprint(make(torch.ones(2)))
    assert len({fingerprint(one) for one in (lambda: 1, lambda: 2)}) == 2


def test_wrapped_detectors_that_differ_only_deep_inside_share_no_work():
    first, second = toy.Toy(), toy.Toy()
    first.settings, second.settings = {"nms": 0.1}, {"nms": 0.9}
    assert trompe.wrap(first).key == trompe.wrap(first).key != trompe.wrap(second).key


@pytest.mark.parametrize(
    "line",
    [
        "from pkg.util import GAIN",
        "from ..util import GAIN",
        "from .. import util; GAIN = util.GAIN",
        "import pkg.util; GAIN = pkg.util.GAIN",
    ],
)
@pytest.mark.parametrize("name", ["pkg.inner.mine:f", "pkg:f"])
def test_an_edit_to_a_sibling_module_is_noticed_and_run(write, load, line, name):
    write("pkg/__init__.py", "from .inner.mine import f")
    write("pkg/inner/__init__.py", "")
    write("pkg/inner/mine.py", f"{line}\ndef f(): return GAIN")
    write("pkg/util.py", "GAIN = 1")
    before = load(f"python:{name}")
    write("pkg/util.py", "GAIN = 2")
    after = load(f"python:{name}")
    assert (before(), after()) == (1, 2)
    assert before.identity != after.identity == load(f"python:{name}").identity


@pytest.mark.parametrize("name", ["mine.py", "mine"])
@pytest.mark.parametrize("text", ["def gain(): return {}", "G = {}\ndef gain(): return G"])
def test_a_module_that_was_imported_and_then_edited_runs_afresh(write, load, name, text):
    write("mine.py", "import other\ndef f(): return other.gain()")
    write("other.py", text.format(1))
    importlib.import_module("mine")
    write("other.py", text.format(2))
    assert load(f"python:{name}:f")() == 2


@pytest.mark.parametrize("seen_before", [False, True])
def test_old_code_in_memory_never_gets_the_new_codes_identity(write, load, seen_before):
    write("mine.py", "def f(): return 1")
    old = importlib.import_module("mine").f
    if seen_before:
        assert load(old).identity == load("python:mine.py:f").identity
    write("mine.py", "def f(): return 2")
    assert load(old).identity != load("python:mine.py:f").identity


def test_a_calibration_serves_a_function_however_it_is_named(write, toy_world, tmp_path):
    write("mine.py", "def f(scene, image): return float(image.std())")
    function, name = importlib.import_module("mine").f, f"python:{tmp_path}/mine.py:f"
    image = toy_world.images / "test0.png"
    for made_with, used in ((name, function), (function, name), (function, "python:mine:f")):
        fitted = trompe.calibrate(toy_world.images, toy_world.detector, defence=made_with)
        assert trompe.Guarded(toy_world.detector, fitted, defence=used)(image).finding.reason
        settings = {"context": toy_world.context, "calibration": fitted, "eps": 0}
        settings["defences"] = ["layout", used]
        result = trompe.attack(image, "zebra", toy_world.detector, **settings)
        assert "p = " in list(result.verdicts[0].defences.values())[-1].reason
