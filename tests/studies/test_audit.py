import json
import shutil

import pytest

import toy
import trompe
from trompe import progress
from trompe.progress import Progress


class Hourglass(Progress):
    """Stands in for the clock: a second passes with each finished case, and at no other time."""

    now = 1.0

    def monotonic(self):
        return self.now

    def start(self, what, total, done=0):
        self.stage = what

    def advance(self, amount=1):
        self.now += self.stage.startswith("attacking")


@pytest.fixture(scope="module")
def audit(toy_world, tmp_path_factory):
    root = tmp_path_factory.mktemp("audits")

    def run(name, options="", seconds=23.5, detector=None, **settings):
        hourglass = Hourglass()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(progress, "time", hourglass)
            settings |= {"minutes": seconds / 60, "progress": hourglass, "started": hourglass.now}
            summary = trompe.audit(
                toy_world.folder, detector or toy_world.detector + options, root / name, **settings
            )
        return root / name, summary

    return run


@pytest.fixture(scope="module")
def old(audit):
    return audit("old")


def test_the_summary_shows_the_ladder_against_its_control(old):
    folder, summary = old
    study = summary["studies"]["whitebox"]
    rungs = {(r["request"], r["method"], r["eps"]): r for r in study["ladder"]}
    assert json.loads((folder / "summary.json").read_text())["studies"].keys() == {"whitebox"}
    assert summary["clean_recall"]["rate"] == study["clean"]["hide"]["map"] == 1
    # A toy object is about 6 grey levels strong, and fades below 4.
    assert [rungs["hide", "attack", eps]["fooled"]["rate"] for eps in (1, 10)] == [0, 1]
    assert study["median_eps"]["hide"] in (3, 10)
    assert rungs["hide", "attack", 10]["recall"]["rate"] == rungs["hide", "attack", 10]["map"] == 0
    assert rungs["hide", "noise", 3]["recall"]["rate"] > 0.9
    assert study["defences"].keys() == {"clique", "guard"}
    page = (folder / "report.html").read_text()
    assert all(
        words in page for words in ("no certificate of safety", "patches", "weather", "blur")
    )
    assert page.count("<figure>") == 3


def test_more_time_adds_cases_and_keeps_those_done(audit, old, cli):
    folder, first = audit("resumed", seconds=6)
    done = (folder / "whitebox/results.jsonl").read_text()
    _, second = audit("resumed", seconds=6)
    assert 0 < first["studies"]["whitebox"]["cases"] < second["studies"]["whitebox"]["cases"]
    assert (folder / "whitebox/results.jsonl").read_text().startswith(done)
    with pytest.raises(trompe.TrompeError, match="another detector"):
        audit("resumed", ",gain=2")
    with pytest.raises(trompe.TrompeError, match="another seed"):
        audit("resumed", seed=1)
    few = cli("compare", old[0], folder, "--max-drop", "0.5")
    assert few.code == 1
    assert "too few cases to tell" in few.out


def test_compare_passes_another_seed_and_fails_a_weaker_model(audit, old, cli):
    assert cli("compare", old[0], audit("again", seed=1)[0], "--max-drop", "20%").code == 0
    # It still finds every clean object, but with less to spare.
    weaker = audit("weaker", ",gain=0.8")[0]
    done = cli("compare", old[0], weaker, "--json")
    assert done.code == 1
    assert [gate["decision"] for gate in done.json[0]["gates"]] == ["pass", "fail", "pass"]
    assert trompe.compare(weaker, old[0], 0.2).passed


class Masked(toy.Toy):
    """The same answers, with a gradient that points anywhere."""

    def candidates(self, images):
        return super().candidates(images + 1e-3 * (1e5 * images).sin())


class Unlike(toy.Toy):
    def detect(self, image):
        return toy.Toy(gain=3).detect(image)


@pytest.mark.parametrize(
    ("model", "sign"), [(Masked(), "survived even ε = 30"), (Unlike(gain=0.5), "two paths differ")]
)
def test_a_bad_gradient_does_not_pass_for_robustness(audit, old, model, sign):
    folder, _ = audit(type(model).__name__, seconds=6, detector=trompe.wrap(model))
    page = (folder / "report.html").read_text()
    assert sign in page and "did not manage" not in page
    assert "cannot be trusted" not in (old[0] / "report.html").read_text()
    assert trompe.compare(old[0], folder, 0.9).gates[1].decision == "fail"


def test_a_relabelling_that_the_context_check_catches_is_still_one(toy_world, tmp_path):
    dataset = shutil.copytree(toy_world.folder, tmp_path / "set")
    for path in sorted((dataset / "test").glob("*.png"))[2:]:
        path.unlink()
    document = json.loads((path := dataset / "train/_annotations.coco.json").read_text())
    document["annotations"] = list({a["image_id"]: a for a in document["annotations"]}.values())
    path.write_text(json.dumps(document))
    summary = trompe.audit(dataset, toy_world.detector, tmp_path / "out", minutes=5)
    study = summary["studies"]["whitebox"]
    assert not any(r["fooled"]["rate"] for r in study["ladder"] if r["request"] == "relabel")
    assert "can make it mislabel" in (tmp_path / "out/report.html").read_text()


def test_a_blind_model_does_not_pass_even_against_itself(audit):
    folder, summary = audit("blind", ",gain=0.01", seconds=8)
    assert summary["studies"]["whitebox"]["not_attacked"] > 0
    assert "nothing was detected" in (folder / "report.html").read_text()
    assert trompe.compare(folder, folder, 0.9).decision == "fail"


def test_a_detector_without_gradients_is_audited_through_surrogates(
    toy_world, tmp_path, monkeypatch
):
    class Sealed:
        labels, threshold, detect = toy.LABELS, 0.5, toy.Toy().detect

    with pytest.raises(trompe.TrompeError, match="--surrogate"):
        trompe.audit(toy_world.folder, trompe.wrap(Sealed()), tmp_path)
    hourglass = Hourglass()
    monkeypatch.setattr(progress, "time", hourglass)
    settings = {
        "minutes": 3.5 / 60,
        "progress": hourglass,
        "started": 1.0,
        "surrogates": [toy_world.detector],
    }
    summary = trompe.audit(toy_world.folder, trompe.wrap(Sealed()), tmp_path, **settings)
    assert {name: study["cases"] for name, study in summary["studies"].items()} == {"transfer": 1}


def test_annotations_without_photographs_are_refused(toy_world, tmp_path, cli):
    shutil.copytree(toy_world.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.png"))
    done = cli(
        "audit", tmp_path / "bare", "--detector", toy_world.detector, "--out", tmp_path / "out"
    )
    assert (done.code, "photographs" in done.err) == (2, True)


def test_a_detector_that_lacks_a_label_is_refused_before_the_folder_is_taken(toy_world, tmp_path):
    with pytest.raises(trompe.TrompeError, match="lacks the dataset's labels bird"):
        trompe.audit(
            toy_world.folder, trompe.wrap(toy.Toy(labels=toy.LABELS[:-1])), tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_corrected_annotations_correct_the_clean_recall(toy_world, tmp_path):
    dataset = shutil.copytree(toy_world.folder, tmp_path / "set")
    for path in sorted((dataset / "test").glob("*.png"))[4:]:
        path.unlink()

    def clean_recall():
        summary = trompe.audit(dataset, toy_world.detector, tmp_path / "out", minutes=0.02)
        return summary["clean_recall"]["rate"]

    assert clean_recall() == 1
    document = json.loads((path := dataset / "test/_annotations.coco.json").read_text())
    for annotation in document["annotations"]:
        annotation["bbox"][2] = 4
    path.write_text(json.dumps(document))
    assert clean_recall() == 0
