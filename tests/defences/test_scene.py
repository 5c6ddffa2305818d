import math
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from context.made_up import random_scene, zoo
from context.towns import placed, town, town_scenes

from trompe.context import load_context
from trompe.datasets import load_dataset
from trompe.defences.load import load_defence
from trompe.defences.scene import check_scene
from trompe.errors import TrompeError
from trompe.values.scene import Object, Scene

COCO = load_context()
PLAYER = Object("person", (200, 60, 340, 440))
RACKET = Object("tennis racket", (320, 150, 410, 220))


def relabelled(scene, labels):
    objects = [replace(o, label=labels.get(at, o.label)) for at, o in enumerate(scene.objects)]
    return replace(scene, objects=objects)


def test_it_names_the_odd_object_its_company_and_a_likelier_label():
    assert not check_scene(Scene(640, 480, [RACKET, PLAYER]), COCO).flagged
    found = load_defence("scene")(Scene(640, 480, [RACKET, replace(PLAYER, label="toaster")]))
    assert found.flagged and found.object == 1
    pattern = r"a toaster that size, beside a tennis racket: 1 in ([\d,]+); likelier: person"
    odds = int(re.fullmatch(pattern, found.reason)[1].replace(",", ""))
    assert math.log(odds / 2) - 0.1 < found.score < math.log(odds) + 0.1


def test_new_scenes_pass_and_those_with_a_stranger_do_not():
    scenes = town_scenes(200, seed=1)
    assert np.mean([check_scene(scene, town()).flagged for scene in scenes]) < 0.1
    strangers = {"cow": "desk", "hen": "mug", "farmer": "clerk"}
    farms = [scene for scene in scenes[1::2] if len(scene.objects) > 2]
    found = [check_scene(relabelled(s, {1: strangers[s.labels[1]]}), town()) for s in farms]
    assert np.mean([one.flagged and one.object == 1 for one in found]) > 0.9


def test_wrong_labels_cannot_vouch_for_each_other():
    people = [Object("person", (100 + 90 * n, 80, 200 + 90 * n, 440)) for n in range(4)]
    scene = Scene(640, 480, people)
    assert not check_scene(scene, COCO).flagged
    found = check_scene(relabelled(scene, dict.fromkeys(range(4), "sheep")), COCO)
    assert found.flagged and "suit their boxes" in found.reason


def test_one_box_under_two_labels_is_no_odder_than_either():
    cat, dog = (Object(label, (150, 100, 500, 400)) for label in ("cat", "dog"))
    alone = [check_scene(Scene(640, 480, [one]), COCO).score for one in (cat, dog)]
    assert min(alone) <= check_scene(Scene(640, 480, [cat, dog]), COCO).score <= max(alone)


def test_empty_crowded_and_degenerate_scenes_get_a_finding():
    assert not check_scene(Scene(9, 9, []), COCO).flagged
    boxes = (0, 0, 0, 0), (-50, -50, -9, -9), (0, 0, 1e30, 1e30), (3, 3, 3, 9)
    odd = Scene(1_000_000, 9, [Object("cat", box) for box in boxes])
    crowd = random_scene(np.random.default_rng(0), COCO.labels, 2_000)
    assert all(math.isfinite(check_scene(scene, COCO).score) for scene in (odd, crowd))


def test_a_missing_model_and_unknown_labels_are_explained():
    with pytest.raises(TrompeError, match=r"needs a scene model.*trompe context build"):
        check_scene(Scene(9, 9, []), zoo())
    with pytest.raises(TrompeError, match='no label "farmer"'):
        check_scene(placed("farmer"), COCO)


def test_only_what_reads_the_model_depends_on_it():
    weights = COCO.scene_model.weights
    other = replace(COCO.scene_model, weights=weights | {"label": -weights["label"]})
    contexts = COCO, replace(COCO, scene_model=other)
    for name, kinds in (("scene", 2), ("clique", 1)):
        assert len({load_defence(name, context=one).fingerprint for one in contexts}) == kinds


def test_checking_and_planning_import_nothing_slow():
    script = (
        "import sys\n"
        "from trompe.defences.load import load_defence\n"
        "from trompe.engine.case import plan_scene\n"
        "from trompe.values.request import Request\n"
        "from trompe.values.scene import Object, Scene\n"
        "scene = Scene(9, 9, [Object('cup', (1, 1, 3, 3)), Object('spoon', (4, 4, 8, 6))])\n"
        "load_defence('scene')(scene), plan_scene(scene, Request('zebra', 0))\n"
        "print(*{'torch', 'sklearn', 'scipy'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


@pytest.mark.parametrize(
    ("name", "path", "split"),
    [("coco", "coco/annotations/instances_val2017.json", None), ("voc", "VOC2007", "test")],
)
def test_the_built_in_models_pass_most_real_scenes(data, name, path, split):
    dataset, context = load_dataset(data / path, split), load_context(name)
    flagged = [check_scene(dataset.scene(at), context).flagged for at in range(1_000)]
    assert 0.02 < np.mean(flagged) < 0.1
