import json
import shutil

import numpy as np
import pytest

import toy
import trompe
from trompe import progress
from trompe.progress import Progress
from trompe.studies.audit import run as audit_run
from trompe.studies.audit.summary import _relabelled


@pytest.fixture(scope="module")
def audit(toy_world, tmp_path_factory):
    root = tmp_path_factory.mktemp("audits")

    def run(name, options="", detector=None, dataset=toy_world.folder, **settings):
        settings = settings if "minutes" in settings else {"cases": 3} | settings
        given = detector or toy_world.detector + options
        return root / name, trompe.audit(dataset, given, root / name, **settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit_run, "QUERIES", (60, 20))
        yield run


@pytest.fixture(scope="module")
def old(audit):
    return audit("old", cases=12)


@pytest.fixture
def few(toy_world, tmp_path):
    """A copy of the dataset, with four photographs to test on and none to calibrate on."""
    dataset = shutil.copytree(toy_world.folder, tmp_path / "set")
    for path in [*sorted((dataset / "test").glob("*.png"))[4:], *(dataset / "train").glob("*.png")]:
        path.unlink()
    return dataset


def edit(path, change):
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"annotations": change(document["annotations"])}))


def page(folder):
    return (folder / "report.html").read_text("utf-8")


def recalls(summary):
    return [point["recall"] for point in summary["curve"]]


def test_the_curve_is_the_worst_case_at_each_eps(old):
    folder, summary = old
    assert json.loads((folder / "summary.json").read_text("utf-8")) == summary
    curve = summary["curve"]
    assert [(p["eps"], p["images"]) for p in curve] == [
        (0, 60),
        *((e, 12) for e in (1, 2, 4, 8, 16)),
    ]
    assert summary["clean_recall"]["rate"] == curve[0]["ap50"] == curve[0]["precision"] == 1
    # A toy object is 5.5 to 7 grey levels strong, and fades below 3.8.
    assert recalls(summary)[:2] == [1, 1] and recalls(summary)[3:] == [0, 0, 0]
    assert curve[-1]["ap50"] == curve[-1]["precision"] == 0
    assert [curve[at]["hit"]["rate"] for at in (1, -1)] == [0, 1]
    assert (summary["gradient_trusted"], summary["protocol"]["draws"]) == (True, 1)
    assert (
        sum(rate["n"] for rate in summary["recall_by_label"].values())
        == summary["clean_recall"]["n"]
    )


def test_nothing_attacks_what_has_fallen(old):
    for path in (old[0] / "store").glob("*.json"):
        outcomes = json.loads(path.read_text())["outcomes"]
        losing = [
            o
            for o in outcomes
            if o["attack"] in ("untargeted", "hide") and o["attacker"] == "model"
        ]
        assert max((one["eps"] for one in losing), default=0) <= 8


def test_a_defence_is_shown_against_the_attacker_who_knows_it(old):
    folder, summary = old
    guard = summary["defences"]["guard"]
    assert (guard["false_alarms"]["n"], guard["evaded"]["n"]) == (60, 1)
    assert not summary["clean_images"].keys() & trompe.load_calibration(folder / "guard.cal").images
    assert all(words in page(folder) for words in ("gets past", "trompe harden", "no certificate"))
    assert page(folder).count("<figure") == 2


def test_the_same_cases_give_the_same_answer_on_any_number_of_processes(audit, few):
    alone, together = (audit(f"workers{n}", dataset=few, workers=n)[1] for n in (1, 2))
    assert alone == together


class Hourglass(Progress):
    """Stands in for the clock: a second passes with each attacked photograph, and only then."""

    now = 1.0

    def __init__(self, interrupts=False):
        self.interrupts = interrupts

    def monotonic(self):
        return self.now

    def start(self, what, total, done=0):
        self.stage = what

    def advance(self, amount=1):
        self.now += amount * (self.stage == "attacking")
        if self.interrupts and self.now == 3:
            raise KeyboardInterrupt


def test_ctrl_c_leaves_a_page_and_more_time_adds_to_it(audit, few, monkeypatch, old):
    def run(seconds, **options):
        monkeypatch.setattr(progress, "time", clock := Hourglass(**options))
        return audit("resumed", dataset=few, minutes=seconds / 60, progress=clock, started=1.0)

    with pytest.raises(KeyboardInterrupt):
        run(60, interrupts=True)
    folder = old[0].parent / "resumed"
    assert "Someone with the model" in page(folder)
    assert json.loads((folder / "summary.json").read_text("utf-8"))["curve"][1]["images"] == 2
    assert run(8.5)[1]["curve"][1]["images"] == 3
    for change, words in (({"options": ",gain=2"}, "detector"), ({"seed": 1}, "seed")):
        with pytest.raises(trompe.TrompeError, match=f"another {words}"):
            audit("resumed", dataset=few, **change)


def test_compare_tells_a_weaker_model_and_certifies_a_gain(audit, old, cli):
    assert cli("compare", old[0], old[0], "--max-drop", "20%").code == 0
    assert cli("compare", old[0], old[0], "--max-drop", "20%", "--min-gain", "0").code == 1
    # It still finds every clean object, but with less to spare.
    weaker = audit("weaker", ",gain=0.72", cases=12)[0]
    done = cli("compare", old[0], weaker, "--json")
    assert [gate["decision"] for gate in done.json[0]["gates"]] == ["pass", "fail", "pass", "fail"]
    assert (done.code, trompe.compare(weaker, old[0], 0.2, min_gain=0).passed) == (1, True)


class Masked(toy.Toy):
    """The same answers, with a gradient that points anywhere."""

    def candidates(self, images):
        return super().candidates(images + 1e-3 * (1e6 * images).sin())


class Unlike(toy.Toy):
    def detect(self, image):
        return toy.Toy(gain=3).detect(image)


@pytest.mark.parametrize(
    ("model", "signs"),
    [(Masked(), ["next to nothing", "transfer beat"]), (Unlike(gain=0.5), ["two paths differ"])],
)
def test_a_bad_gradient_does_not_pass_for_robustness(audit, few, toy_world, model, signs):
    name, surrogates = type(model).__name__, [toy_world.detector]
    folder, summary = audit(
        name, detector=trompe.wrap(model), dataset=few, cases=1, surrogates=surrogates
    )
    assert summary["gradient_trusted"] is False
    assert all(words in page(folder) for words in [*signs, "cannot be trusted", "trompe doctor"])
    assert recalls(summary)[-1] == 0
    assert not any(one["evaded"]["n"] for one in summary["defences"].values())
    assert trompe.compare(folder, folder, 0.9).gates[1].decision == "fail"


def test_attack_and_doctor_notice_a_masked_gradient(cli, toy_world):
    image, hide = toy.picture(["cup"])[0], trompe.Request(hide="all")
    for model, is_masked in ((toy.Toy(), False), (Masked(), True)):
        notes = trompe.attack(image, hide, trompe.wrap(model), steps=1).notes
        assert any("next to nothing" in note for note in notes) == is_masked
    done = cli("doctor", toy_world.images / "test0.png", "--detector", f"python:{__file__}:Masked")
    assert (done.code, "it is masked" in done.out) == (1, True)


def negative(image):
    return 255 - image


def test_preprocess_has_its_true_gradient(audit, few):
    detector = trompe.wrap(toy.Toy(gain=-1), preprocess=negative)
    _, summary = audit("negative", detector=detector, dataset=few, cases=1)
    assert (summary["gradient_trusted"], recalls(summary)[0], recalls(summary)[3]) == (True, 1, 0)


def test_a_randomised_detector_is_judged_over_several_draws(audit, few):
    rng = np.random.default_rng(0)

    def shaky(image):
        return (image + rng.normal(0, 12, image.shape)).clip(0, 255).astype(np.uint8)

    folder, summary = audit(
        "shaky", detector=trompe.wrap(toy.Toy(), preprocess=shaky), dataset=few, cases=1
    )
    assert (summary["protocol"]["draws"], recalls(summary)[-1]) == (5, 0)
    assert "over 5 draws" in page(folder)


def test_a_relabelling_that_the_context_check_catches_is_still_one(audit, few):
    edit(
        few / "train/_annotations.coco.json",
        lambda boxes: [*{a["image_id"]: a for a in boxes}.values()],
    )
    folder, summary = audit("lonely", dataset=few, cases=1)
    assert summary["curve"][-1]["hit"]["rate"] == 1
    assert "mislabels the largest object in 1 of 1" in page(folder)


def test_a_blind_model_does_not_pass_even_against_itself(audit, few):
    folder, _ = audit("blind", ",gain=0.01", dataset=few)
    assert "nothing to attack" in page(folder)
    assert trompe.compare(folder, folder, 0.9).decision == "fail"


class Sealed:
    labels, threshold, detect = toy.LABELS, 0.5, toy.Toy().detect


def test_a_detector_without_gradients_is_audited_as_a_black_box(audit, few, toy_world):
    settings = {"detector": trompe.wrap(Sealed()), "dataset": few, "cases": 1}
    alone, summary = audit("sealed", **settings)
    assert (summary["gradient_trusted"], summary["attackers"]["transfer"]) == (None, None)
    assert all(words in page(alone) for words in ("black box", "assume the worst", "left out"))
    helped, summary = audit("helped", **settings, surrogates=[toy_world.detector])
    assert (recalls(summary)[-1], summary["attackers"]["transfer"]["rate"] < 0.5) == (0, True)
    with pytest.raises(trompe.TrompeError, match="other surrogates"):
        trompe.compare(alone, helped)


def test_a_bare_folder_and_a_single_label_are_audited(audit, few, tmp_path):
    bare = shutil.copytree(few / "test", tmp_path / "bare", ignore=shutil.ignore_patterns("*.json"))
    folder, summary = audit("bare", dataset=bare, cases=1)
    assert (recalls(summary)[0], recalls(summary)[-1]) == (1, 0)
    assert "own clean reports stand in" in page(folder)
    folder, summary = audit("one", detector=trompe.wrap(toy.Toy(labels=["person"])), dataset=bare)
    assert (summary["curve"][-1]["hit"]["n"], recalls(summary)[-1]) == (0, 0)
    assert "mislabel" not in page(folder)


def test_bad_input_is_refused_before_the_folder_is_taken(toy_world, few, tmp_path, cli):
    def refusal(dataset, *options, detector=toy_world.detector):
        done = cli("audit", dataset, "--detector", detector, "--out", tmp_path / "out", *options)
        assert (done.code, (tmp_path / "out").exists()) == (2, False)
        return done.err

    assert "not both" in refusal(few, "--cases", 1, "--minutes", 1)
    lacking = trompe.wrap(toy.Toy(labels=toy.LABELS[:-1]))
    with pytest.raises(trompe.TrompeError, match="lacks the dataset's labels bird"):
        trompe.audit(few, lacking, tmp_path / "out")
    for path in few.glob("*/*.png"):
        path.unlink()
    assert "none of its held-out photographs" in refusal(few)
    (tmp_path / "empty").mkdir()
    assert "no photographs and no annotations" in refusal(tmp_path / "empty")


def test_corrected_annotations_correct_every_figure(audit, few):
    assert recalls(audit("corrected", dataset=few, cases=1)[1])[:2] == [1, 1]
    edit(
        few / "test/_annotations.coco.json",
        lambda boxes: [a | {"bbox": [0, 0, 3, 3]} for a in boxes],
    )
    _, summary = audit("corrected", dataset=few, cases=1)
    assert summary["clean_recall"]["rate"] == max(recalls(summary)) == 0


def test_an_unreadable_photograph_is_counted_and_stops_no_other(few, toy_world, tmp_path, cli):
    (few / "test/test1.png").write_bytes(b"no picture")
    done = cli(
        "audit",
        few,
        "--detector",
        toy_world.detector,
        "--cases",
        4,
        "--out",
        tmp_path / "o",
        "--json",
    )
    assert (done.code, list(done.json[0]["failed"])) == (2, ["test1.png"])
    assert done.json[0]["curve"][1]["images"] == 3


def test_an_audit_that_finishes_no_photograph_says_so_and_passes_no_gate(audit, few, monkeypatch):
    def out_of_time(*_):
        raise progress.OutOfTime

    monkeypatch.setattr("trompe.studies.audit.cascade.Photograph._relabel_by_gradient", out_of_time)
    folder, summary = audit("short", dataset=few, cases=1)
    assert (summary["cut_short"], summary["attacked_images"], recalls(summary)[-1]) == (True, {}, 0)
    assert "can do more than is shown" in page(folder)


def test_an_audit_inside_its_bare_folder_is_not_taken_for_photographs(few, toy_world):
    (few / "test/_annotations.coco.json").unlink()
    bare = (few / "test").rename(few.parent / "bare")
    first, again = (trompe.audit(bare, toy_world.detector, bare / "audit", cases=1) for _ in "ab")
    assert first == again


def test_getting_past_the_guard_is_not_getting_past_the_scene_check():
    tried = {"target": "cup", "eps": 16, "hit": 1}
    outcomes = [
        tried | {"attack": "relabel", "unnoticed": 0},
        tried | {"attack": "evade", "unnoticed": 1},
    ]
    assert _relabelled([{"planned": True, "outcomes": outcomes}], 16, "unnoticed").value == 0


def test_a_forgotten_surrogate_loses_no_stored_attack(audit, few, toy_world):
    def stored(**settings):
        folder, _ = audit("forgotten", dataset=few, cases=1, **settings)
        return {path: path.read_bytes() for path in (folder / "store").iterdir()}

    assert stored(surrogates=[toy_world.detector]).items() < stored().items()
