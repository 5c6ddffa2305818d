"""Stored work is filed under each built-in method's revision, so its output may not change without.

After changing a method, raise the `revision` that it declares, and record its new output:

    PYTHONPATH=tests python tests/plugins/test_revisions.py
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import toy
import trompe
from trompe.context import Pspm
from trompe.datasets import Dataset
from trompe.defences.defence import DEFENCES
from trompe.defences.load import unfitted
from trompe.detectors.surrogate import Surrogate
from trompe.engine.verdict import VERDICT_REVISION, Victim, judge
from trompe.perturbers import PERTURBERS
from trompe.planners import PLANNERS, load_planner
from trompe.plugins.loading import load_plugin
from trompe.values.labels import Labels

RECORDED = Path(__file__).with_name("revisions.json")
TABLES = {"planner": PLANNERS, "perturber": PERTURBERS, "defence": DEFENCES}
METHODS = [f"{kind} {name}" for kind, table in TABLES.items() for name in table] + ["the verdict"]
REQUESTS = [("zebra", 0), ("bird", 2), ("car",), ("cup", None, 2), (None, 1, None, True)]
IMAGE = toy.picture(["cup", "spoon", "person", "cup"])[0]


class Dense(toy.Toy):
    """With activations, and with boxes that overlap, as a real network has."""

    one_to_one = False

    def candidates(self, images):
        boxes, logits = super().candidates(torch.relu(images - 0.3) + 0.3)
        grown = boxes + boxes.new_tensor([-9, -9, 9, 9])
        return torch.cat([boxes, grown], 1), torch.cat([logits, logits - 1], 1)


def contexts():
    """The built-in one, and one with layouts."""
    rng, labels, images = np.random.default_rng(0), Labels(toy.LABELS), 40
    corners = rng.uniform(0, 50, (4 * images, 2))
    dataset = Dataset(
        labels,
        np.arange(images),
        tuple(map(str, range(images))),
        np.tile([96, 64], (images, 1)),
        np.arange(images + 1) * 4,
        rng.integers(len(labels), size=4 * images),
        np.c_[corners, corners + rng.uniform(8, 20, corners.shape)],
        *np.zeros((2, 4 * images), bool),
    )
    return trompe.load_context("coco"), trompe.build_context(dataset, name="random")


def plans(name):
    planner, scene, made = load_planner(name), trompe.wrap(toy.Toy())(IMAGE), []
    for context in contexts()[planner.traits.needs_layouts :]:
        chances = np.random.default_rng(0).random((len(context.labels),) * 2)
        pspm = Pspm(context.labels, chances, chances, chances, chances, {}, ())
        settings = {"context": context, "pspm": pspm if planner.accepts("pspm") else None}
        for request in REQUESTS:
            made.append(
                trompe.plan_scene(scene, trompe.Request(*request), planner=name, **settings)
            )
    return made


def output(method):
    """Text that must be equal, and numbers that must be close, as machines round differently."""
    kind, name = method.split()
    if kind == "planner":
        made = plans(name)
        return [" / ".join(str(o.label) for o in p.objects) for p in made], [
            float(plan.boxes.sum()) / 100 for plan in made
        ]
    detector, context = trompe.wrap(Dense(), precision="float32"), contexts()[1]
    if kind == "perturber":
        perturber, numbers = load_plugin(kind, name, PERTURBERS), []
        options = {"steps": 4} if perturber.accepts("steps") else {}
        for plan in plans("same")[5::2]:
            given = [IMAGE], [plan], [Surrogate.of(detector)], 6, [np.random.default_rng(0)]
            change = perturber(*given, **options)[0].image.ravel() - IMAGE.ravel().astype(float)
            directions = np.random.default_rng(0).normal(size=(6, len(change)))
            numbers += (directions @ change / np.sqrt(len(change)) / 6).tolist()
        return [], numbers
    images = [toy.picture(toy.LABELS[at : at + 3], at)[0] for at in range(5)]
    if kind == "defence":
        defence = (
            unfitted(name, trompe.wrap(toy.CocoToy()), "coco", None) if "scene" in name else None
        )
        defence = defence or unfitted(name, detector, context, None)
        found = [defence.signals(defence.detector(image), image) for image in images]
        return [s.reason for one in found for s in one], [
            10 * s.value for one in found for s in one
        ]
    victim, clean = Victim(detector, context), trompe.wrap(toy.Toy())(IMAGE)
    verdicts = [
        judge(victim, plan, clean, trompe.Scene(96, 64, (*kept, *shown)), {}).to_dict()
        for plan in plans("same")[5:]
        for shown in [[trompe.Object(o.label, o.box) for o in plan.objects if o.label]]
        for kept in ((), clean.objects)
    ]
    return [str({k: v for k, v in one.items() if isinstance(v, bool)}) for one in verdicts], []


def revision(method):
    kind, name = method.split()
    return (
        load_plugin(kind, name, TABLES[kind]).traits.revision
        if kind in TABLES
        else VERDICT_REVISION
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_method_gives_what_it_gave_at_this_revision(method):
    recorded_at, text, numbers = json.loads(RECORDED.read_text())[method]
    assert revision(method) == recorded_at, "record its output: see the top of this file"
    assert output(method) == (text, pytest.approx(numbers, abs=0.05)), "raise its revision"


def test_a_revision_redoes_its_own_work_and_ends_its_calibrations(toy_world, monkeypatch):
    def keys():
        attacker = trompe.campaign(toy_world.detector, context=toy_world.context).method.attacker
        return attacker.plan_key, attacker.attack_key

    def revise(kind, name):
        plugin = load_plugin(kind, name, TABLES[kind])
        monkeypatch.setattr(plugin.function, "revision", plugin.traits.revision + 1, raising=False)

    before = keys()
    revise("perturber", "whitebox")
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [True, False]
    revise("planner", "joint")
    assert keys()[0] != before[0]
    fitted = trompe.calibrate(toy_world.images, toy_world.detector)
    revise("defence", "guard")
    with pytest.raises(trompe.TrompeError, match="another version of it"):
        trompe.Guarded(toy_world.detector, fitted)


if __name__ == "__main__":
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for method in METHODS:
        if revision(method) > recorded.get(method, [0])[0]:
            text, numbers = output(method)
            recorded[method] = [revision(method), text, np.round(numbers, 3).tolist()]
    lines = (f"{json.dumps(method)}: {json.dumps(recorded[method])}" for method in METHODS)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
