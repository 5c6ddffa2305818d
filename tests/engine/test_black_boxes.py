"""Victims that give no gradient: no surrogate, no context, no target, and queries."""

import numpy as np
import pytest
import timm
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from studies.lab import Lab, where

import toy
import trompe
from trompe import Request
from trompe.context.fitting import within
from trompe.detectors.backbone import Backbone
from trompe.detectors.hardware import Hardware
from trompe.detectors.surrogate import Surrogate
from trompe.engine import setup
from trompe.perturbers.transfer import transfer
from trompe.values.images import resized
from trompe.values.labels import Labels

IMAGE, BOXES = toy.picture(["cup", "spoon", "person"])


class Sealed:
    """Another detector than any surrogate, which counts the images that it is shown."""

    labels, threshold = toy.LABELS, 0.5

    def __init__(self):
        self.shown, self.inside = [], [toy.Toy(gain=0.9)]

    def detect(self, image):
        self.shown.append(image.tobytes())
        return self.inside[0].detect(image)


@pytest.mark.parametrize("perturber", ["whitebox", "pgd", "tog"])
def test_an_untargeted_attack_loses_every_object_and_invents_others(toy_world, perturber):
    result = trompe.attack(
        IMAGE, Request(untargeted=True), toy_world.detector, perturber=perturber, eps=16, steps=25
    )
    (verdict,) = result.verdicts
    assert (verdict.hit, verdict.clean_objects, verdict.surviving, verdict.followed) == (
        True,
        3,
        0,
        1,
    )
    assert len([found for found in verdict.scene.objects if found.score > 0.8]) > 3


def test_an_untargeted_study_counts_what_is_left(tmp_path, toy_world):
    lab = Lab(tmp_path, toy_world)
    methods = [{"perturber": "noise"}, {"perturber": "transfer", "steps": 2}]
    rows = lab.run(requests=[{"untargeted": True}], methods=methods, eps=[1, 20])
    faint = where(rows, eps=1, method="joint+noise")
    found = sum(row["clean_objects"] for row in faint)
    assert sum(row["surviving"] for row in faint) == found > 3
    assert f"100% ({found} of {found})" in (lab.out / "tables.md").read_text("utf-8")
    assert lab.run("again", cases="out/cases.jsonl", methods=methods, eps=[1, 20]) == rows


def test_psnr_and_ssim_are_scikit_images(toy_world):
    result = trompe.attack(IMAGE, "zebra", toy_world.detector, context=toy_world.context)
    assert result.psnr == pytest.approx(peak_signal_noise_ratio(IMAGE, result.image))
    assert result.ssim == pytest.approx(
        structural_similarity(IMAGE, result.image, channel_axis=2), abs=1e-3
    )
    untouched = trompe.attack(IMAGE, "zebra", toy_world.detector, context="none", eps=0)
    assert (untouched.psnr, untouched.ssim) == (None, 1)


def test_only_a_target_needs_a_context_and_none_will_do():
    odd = trompe.wrap(toy.Toy(labels=["cup", "spoon", "sprocket"]))
    assert trompe.attack(IMAGE, Request(hide="all"), odd).unnoticed
    with pytest.raises(trompe.TrompeError, match=r"context build.*--context none"):
        trompe.attack(IMAGE, Request("sprocket", "cup"), odd)
    result = trompe.attack(IMAGE, Request("sprocket", "cup"), odd, context="None")
    assert (result.fooled, sorted(result.plan.labels)) == (True, ["spoon", "sprocket"])
    assert (result.verdicts[0].placement, "No context" in result.notes[0]) == (None, True)


def test_a_detector_of_some_of_cocos_labels_is_checked_by_cocos_counts():
    result = trompe.attack(IMAGE, Request("zebra", "cup"), trompe.wrap(toy.Toy()), planner="single")
    assert (
        '"spoon" and "zebra" were never seen together (0 times) in coco'
        in result.verdicts[0].reason
    )


def test_part_of_a_context_is_what_those_labels_alone_would_give(toy_world):
    whole, names = trompe.load_context(toy_world.context), Labels(["Zebra", "person", "bird"])
    part, dataset = within(whole, names), trompe.load_dataset(toy_world.folder)
    scenes = [dataset.scene(at).keeping(names) for at in range(len(dataset))]
    assert [part.labels[at] for at in part.layouts.label_ids] == [
        x for s in scenes for x in s.labels
    ]
    assert part.layouts.sizes.tolist() == [len(scene.objects) for scene in scenes]
    pairs = sum(scene.labels.count("zebra") * scene.labels.count("bird") for scene in scenes)
    assert part.cooccurrence.count("zebra", "bird") == pairs
    assert trompe.check_scene(scenes[1], defence="scene", context=part).score >= 0
    assert within(whole, Labels(["zebra", "sprocket"])) is whole


@pytest.mark.parametrize("queries", [1, 3, 3000])
def test_queries_are_counted_and_never_exceeded(toy_world, queries):
    victim = Sealed()
    request, settings = Request(hide="cup"), {"perturber": "noise", "eps": 12, "queries": queries}
    result = trompe.attack(IMAGE, request, toy_world.detector, trompe.wrap(victim), **settings)
    assert result.fooled == (queries == 3000)
    assert result.queries < queries if result.fooled else result.queries == queries
    # Beyond those it sees the clean image, and the last one again, for the verdict.
    assert len(set(victim.shown) - {IMAGE.tobytes()}) <= result.queries <= len(victim.shown) - 1
    assert np.abs(result.image.astype(int) - IMAGE).max() == 12


def test_queries_evade_a_defence_that_has_no_penalty(toy_world):
    def bright_corner(scene, image):
        level = float(image[:24, :24].mean())
        return trompe.Finding(level > 126, level / 128, "its corner is bright")

    settings = {"evade": bright_corner, "eps": 20, "context": "none", "perturber": "whitebox"}
    with pytest.raises(trompe.TrompeError, match="--queries N"):
        trompe.attack(IMAGE, Request(hide="all"), toy_world.detector, **settings)
    result = trompe.attack(IMAGE, Request(hide="all"), toy_world.detector, queries=3000, **settings)
    assert result.unnoticed
    assert result.verdicts[0].false_alarm


def test_a_study_keeps_what_its_queries_found(tmp_path, toy_world, monkeypatch):
    lab = Lab(tmp_path, toy_world)
    settings = {"requests": [{"hide": "all"}], "methods": [{"perturber": "noise", "queries": 60}]}
    rows = lab.run(**settings, cases=1)
    monkeypatch.setattr("trompe.engine.queries._refined", None)
    (again,) = lab.run(**settings, cases=1, defences=["layout"])
    assert (again["attacked"], again["queries"]) == (rows[0]["attacked"], 60)


@pytest.fixture
def small_defaults(monkeypatch):
    """Stand-ins for the two models that would be downloaded. The first finds only the cup."""
    torch.manual_seed(0)
    model = timm.create_model("test_resnet").eval()
    backbone = Backbone("timm:test", model, model.default_cfg, Hardware("cpu", "float32"))
    finder = toy.Toy()
    finder.match.bias.data[[0, 2]] = -40
    monkeypatch.setattr(setup.Setup, "_default", lambda *_: [trompe.wrap(finder), backbone])


def test_with_no_surrogate_the_victim_is_never_asked(small_defaults):
    victim = Sealed()
    result = trompe.attack(IMAGE, Request(hide="all"), victims=trompe.wrap(victim), steps=4)
    assert (result.settings["perturber"]["name"], result.queries) == ("transfer", 0)
    assert sorted(victim.shown) == sorted([IMAGE.tobytes(), result.image.tobytes()])
    assert (result.image != IMAGE).mean() > 0.8  # and not only around the one object found


def test_objects_come_from_the_box_or_from_a_query(small_defaults):
    def was(request, **settings):
        result = trompe.attack(IMAGE, request, victims=trompe.wrap(Sealed()), steps=1, **settings)
        return [list(result.plan.objects[at].box) for at in result.plan.victims], result.queries

    assert was(Request("zebra", BOXES[1])) == ([BOXES[1]], 0)
    assert was(Request(hide="spoon"), queries=3, eps=1) == ([BOXES[1]], 3)
    with pytest.raises(trompe.Unattackable):
        was(Request(hide="spoon"))
    with pytest.raises(trompe.TrompeError, match="only the transfer perturber"):
        was(Request(hide="cup"), perturber="pgd")
    with pytest.raises(trompe.TrompeError, match="--victim or --surrogate"):
        trompe.attack(IMAGE, "zebra")


def test_queries_may_start_from_a_perturber_that_takes_no_surrogates():
    sealed, surrogates = Sealed(), [trompe.wrap(toy.Toy(seed)) for seed in (0, 1)]
    settings = {"perturber": "noise", "eps": 1, "queries": 4, "context": "none"}
    result = trompe.attack(
        IMAGE, Request("zebra", "cup"), surrogates, trompe.wrap(sealed), **settings
    )
    assert (result.queries, result.fooled) == (4, False)


def test_a_long_list_is_not_held_in_one_batch():
    sizes = []

    def watching(images, *_):
        sizes.append(len(images))
        return [(image, 0) for image in images]

    detector = trompe.wrap(toy.Toy(), device="cpu")
    assert len(trompe.attack([IMAGE] * 3, "zebra", detector, perturber=watching)) == 3
    assert sizes == [1, 1, 1]


def test_a_backbone_paints_a_label_once_it_has_learnt_it(small_defaults, toy_world):
    finder, backbone = setup.Setup._default()
    settings = {"planner": "single", "steps": 8, "eps": 30, "perturber": "transfer"}

    def attacked(*surrogates):
        return trompe.attack(IMAGE, Request("zebra", "cup"), surrogates, **settings).image

    alone, unlearnt = attacked(finder), backbone.key
    assert (attacked(finder, backbone) == alone).all()
    backbone.learn(trompe.load_dataset(toy_world.folder))
    assert backbone.key != unlearnt
    left, top, right, bottom = map(int, BOXES[0])
    with_it, without = (
        backbone.describe_crop(resized(image[top:bottom, left:right], 144, 144)).mean(0)
        for image in (attacked(finder, backbone), alone)
    )
    assert (with_it - without) @ backbone.prototypes.direction("zebra") > 0


def test_a_batch_of_unlike_requests_gives_each_its_own_attack(small_defaults, toy_world):
    finder, backbone = setup.Setup._default()
    backbone.learn(trompe.load_dataset(toy_world.folder))
    surrogates, scene = [Surrogate.of(finder), Surrogate.of(backbone)], finder(IMAGE)
    requests = Request(hide="cup"), Request("zebra", "cup")
    plans = [trompe.plan_scene(scene, request, planner="single") for request in requests]

    def attacked(plans):
        rngs = [np.random.default_rng(0) for _ in plans]
        found = transfer([IMAGE] * len(plans), plans, surrogates, 8, rngs, steps=2)
        return [one.image for one in found]

    np.testing.assert_array_equal(attacked(plans), [*attacked(plans[:1]), *attacked(plans[1:])])


def test_the_default_finder_yields_to_the_box_wherever_it_is_named(small_defaults):
    surrogates = [setup.Setup._default()[1], "default"]
    request, victim = Request("zebra", BOXES[1]), trompe.wrap(Sealed())
    result = trompe.attack(IMAGE, request, surrogates, victim, steps=1)
    assert [list(result.plan.objects[at].box) for at in result.plan.victims] == [BOXES[1]]
