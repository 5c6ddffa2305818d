import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import toy
import trompe
from trompe.hardening import run
from trompe.hardening.collages import Collages
from trompe.hardening.recipe import Trainer
from trompe.progress import Progress
from trompe.values.images import save_image


class Brittle(torch.nn.Module):
    """It finds bright cells, but also heeds a fine pattern that no photograph has."""

    labels, threshold, one_to_one = ("lamp",), 0.5, True
    candidates, detect = toy.Toy.candidates, toy.Toy.detect

    def __init__(self):
        super().__init__()
        self.match = torch.nn.Conv2d(3, 1, toy.CELL, stride=toy.CELL)
        fine = torch.tensor(toy.pattern("lamp")).permute(2, 0, 1)
        self.match.weight.data[0], self.match.bias.data[0] = (20 + 1500 * fine) / 768, -10


NAME = f"python:{__file__}:Brittle"


def lamps(seed):
    cells = np.where(np.random.default_rng(seed).random((4, 6)) < 0.3, 190, 60)
    return np.kron(cells[..., None], np.ones((16, 16, 3))).astype(np.uint8)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    for seed in range(20):
        save_image(folder / f"{seed}.png", lamps(seed))
    return folder


@pytest.fixture(autouse=True)
def quick_learner(monkeypatch):
    monkeypatch.setattr("trompe.hardening.recipe._RATE", 0.03)
    monkeypatch.setattr("trompe.hardening.recipe._FEATURE_WEIGHT", 0.1)


def survives(model):
    result = trompe.attack(
        lamps(99), trompe.Request(hide="all"), trompe.wrap(model), eps=2, steps=20
    )
    return result.verdicts[0].surviving / result.verdicts[0].clean_objects


def test_the_saved_weights_are_harder_to_fool(photographs, tmp_path, cli):
    out = tmp_path / "hard.pth"
    done = cli("harden", photographs, "--detector", NAME, "--steps", 300, "--out", out, "--json")
    assert done.code == 0, done.err
    (hardened := Brittle()).load_state_dict(torch.load(out, weights_only=True))
    assert (survives(Brittle()), survives(hardened)) == (0, 1)
    (summary,) = done.json
    assert summary == json.loads((tmp_path / "hard.pth.json").read_text())
    assert summary["after"]["reports"] == summary["before"]["reports"] > 0
    assert [
        one["curve"][1]["surviving"]["rate"] for one in (summary["before"], summary["after"])
    ] == [0, 1]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"hard.pth{s}" for s in ("", ".html", ".json")
    ]
    assert "replaces nothing" in cli("harden", photographs, "--detector", NAME, "--out", out).err


def test_on_a_gpu(photographs, tmp_path, gpu, monkeypatch):
    monkeypatch.setattr(run, "_GPU_BATCH", 2)
    monkeypatch.setattr(run, "_GPU_LOADERS", 2 * (gpu == "cuda"))
    trompe.harden(photographs, trompe.wrap(Brittle().to(gpu)), tmp_path / "hard.pth", steps=300)
    (hardened := Brittle()).load_state_dict(torch.load(tmp_path / "hard.pth", weights_only=True))
    assert survives(hardened) == 1


class Killer(Progress):
    def __init__(self, after):
        self.left, self.said = after, []

    def advance(self, amount=1):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt

    def say(self, line):
        self.said.append(line)


def test_a_killed_run_resumes_to_the_same_weights_and_spares_the_model(photographs, tmp_path):
    model = Brittle()

    def harden(name, progress=None, steps=100):
        return trompe.harden(photographs, model, tmp_path / name, steps=steps, progress=progress)

    with pytest.raises(KeyboardInterrupt):
        harden("resumed", Killer(55))
    with pytest.raises(trompe.TrompeError, match="begun with another"):
        harden("resumed", steps=7)
    harden("resumed", told := Killer(-1)), harden("whole")
    assert "Resuming after step 50." in told.said
    torch.testing.assert_close(*(torch.load(tmp_path / name) for name in ("resumed", "whole")))
    torch.testing.assert_close(model.state_dict(), Brittle().state_dict())
    assert model.match.weight.requires_grad and model.match.weight.grad is None


def test_photographs_that_do_not_open_are_passed_over(photographs, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no picture")
    detector = trompe.wrap(Brittle())
    given = detector, detector.network(), 0
    assert Collages([broken, photographs / "0.png"], *given)[0][0].shape == (3, 64, 96)
    with pytest.raises(trompe.TrompeError, match="none of the 1 photographs"):
        Collages([broken], *given)


def test_a_slow_detector_is_checked_less_often(photographs, tmp_path, monkeypatch):
    clock, measured, step = [time.monotonic()], run._Run._measured, Trainer.step

    def taking(seconds, work):
        def slowly(*arguments, **options):
            clock[0] += seconds
            return work(*arguments, **options)

        return slowly

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(run._Run, "_measured", taking(60, measured))
    monkeypatch.setattr(Trainer, "step", taking(10, step))
    summary = trompe.harden(photographs, NAME, tmp_path / "x", minutes=10)
    assert summary["steps"] > 20 and summary["seconds"] <= 600


def test_annotations_that_it_never_meets_are_refused(photographs, tmp_path):
    shutil.copytree(photographs, folder := tmp_path / "set")
    images = [{"id": n, "file_name": f"{n}.png", "width": 96, "height": 64} for n in range(20)]
    specks = [{"id": n, "image_id": n, "category_id": 1, "bbox": [1, 1, 2, 2]} for n in range(20)]
    document = {"images": images, "annotations": specks, "categories": [{"id": 1, "name": "lamp"}]}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))
    with pytest.raises(trompe.TrompeError, match="none of the annotated objects"):
        trompe.harden(folder, NAME, tmp_path / "x", steps=1)


def test_with_no_gain_nothing_is_written(photographs, tmp_path, cli):
    done = cli("harden", photographs, "--detector", NAME, "--steps", 1, "--out", tmp_path / "x")
    assert (done.code, "nothing is written" in done.out, [*tmp_path.iterdir()]) == (1, True, [])


def test_no_more_is_paid_than_is_allowed(photographs, tmp_path, monkeypatch):
    def forget(trainer, *_, **__):
        """Robust, as it no longer heeds the pattern, but it has lost its sight too."""
        wanted = torch.zeros_like(trainer.original[0]), torch.full((1,), 3.0)
        for average, *parts in zip(
            trainer.averaged, wanted, trainer.original, trainer.units, strict=True
        ):
            average.copy_((parts[0] - parts[1]) / parts[2])
        return torch.zeros(())

    monkeypatch.setattr(Trainer, "step", forget)
    summary = trompe.harden(photographs, NAME, tmp_path / "x", steps=2, max_clean_drop=0.05)
    assert summary["checks"][-2]["clean_drop"] > 0.3 and summary["checks"][-1]["share"] < 1
    assert summary["checks"][-1]["clean_drop"] <= 0.05


def test_a_collapse_is_undone(photographs, tmp_path, monkeypatch):
    step, seen = Trainer.step, []

    def collapsing(trainer, *batch, done, stride):
        if done > 0.5 and trainer.dials.attack_steps == 1:
            for offset in (*trainer.offsets, *trainer.averaged):
                offset.zero_()
        seen.append(trainer.dials.attack_steps)
        return step(trainer, *batch, done=done, stride=stride)

    monkeypatch.setattr(Trainer, "step", collapsing)
    monkeypatch.setattr(run, "_CHECK_SHARE", 1)
    summary = trompe.harden(
        photographs, NAME, tmp_path / "x", steps=200, progress=(told := Killer(-1))
    )
    assert (seen[-1], any("outwit" in line for line in told.said)) == (2, True)
    assert summary["checks"][-1]["surviving"]["rate"] == 1


class Sealed:
    labels, threshold, detect = Brittle.labels, 0.5, Brittle().detect


@pytest.mark.parametrize(
    ("detector", "settings", "words"),
    [
        (Sealed(), {}, "cannot be hardened"),
        (toy.Toy(), {}, "finds nothing"),
        (NAME, {"eps": 0}, "at least 1"),
        (NAME, {"minutes": 1}, "not both"),
        (NAME, {"max_clean_drop": 10}, "is a share"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(photographs, tmp_path, detector, settings, words):
    with pytest.raises(trompe.TrompeError, match=words):
        trompe.harden(photographs, detector, tmp_path / "x", steps=1, **settings)
    assert [*tmp_path.iterdir()] == []
