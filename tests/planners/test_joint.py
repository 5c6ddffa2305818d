"""`joint` with a scene model, judged by the checks themselves."""

import json
from collections import Counter

import numpy as np
import pytest
from context.made_up import pspm_of, random_scene, row_of
from context.towns import SIZES, placed, town
from hypothesis import given, settings, strategies as st
from planners.planning import planned

from trompe.context import load_context
from trompe.defences.scene import check_scene
from trompe.errors import TrompeError
from trompe.values.boxes import iou
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Object, Scene

COCO = load_context()
PLAYER = Object("person", (200, 60, 340, 440))
RACKET = Object("tennis racket", (320, 150, 410, 220))
TENNIS = Scene(640, 480, [PLAYER, RACKET])


def carried_out(plan):
    return Scene(plan.width, plan.height, [Object(o.label, o.box) for o in plan.objects if o.label])


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 7))
def test_any_plan_meets_its_request_and_says_truly_how_it_scores(seed, size):
    rng = np.random.default_rng(seed)
    scene = random_scene(rng, COCO.labels, size)
    a, b = rng.choice(COCO.labels, 2, replace=False).tolist()
    requests = [Request(a), Request(a, count=2), Request((a, b)), Request(a, "random")]
    plan = planned("joint", scene, requests[rng.integers(4 if size else 3)], COCO)
    targets = Counter(plan.request.targets)
    assert Counter(plan.objects[at].label for at in plan.victims) == targets
    if plan.request.kind == "R3":
        assert all(plan.labels.count(label) == count for label, count in targets.items())
    for item, found in zip(plan.objects, scene.objects, strict=False):
        assert (item.was, item.clean_box or item.box) == (found.label, found.box)
        assert item.clean_box is None or item.role == "victim"
        assert iou(item.box, found.box)[0, 0] > 0.499
    assert all(item.was is None and item.label for item in plan.objects[size:])
    assert plan.measures["consistent"] == COCO.cooccurrence.is_consistent(plan.request.targets)
    finding = check_scene(carried_out(plan), COCO)
    assert plan.measures["scene_score"] == pytest.approx(finding.score, abs=1e-3)
    assert finding.flagged == any("own scene model" in note for note in plan.notes)
    assert Plan.from_dict(json.loads(json.dumps(plan.to_dict()))) == plan


def test_it_passes_where_changing_one_object_is_caught():
    def caught(planner):
        plans = [planned(planner, TENNIS, Request(label, 0), COCO) for label in COCO.labels[1::4]]
        return np.mean([check_scene(carried_out(plan), COCO).flagged for plan in plans])

    assert caught("single") > 0.8 and caught("joint") < 0.15


def test_it_changes_nothing_that_need_not_change():
    street = [Object("car", (40, 250, 300, 400)), Object("car", (330, 200, 620, 410))]
    plan = planned("joint", Scene(640, 480, street), Request("truck", 1), COCO)
    assert plan.labels == ["car", "truck"] and not plan.objects[1].clean_box


def test_helpers_take_labels_that_suit_their_boxes_rather_than_hide():
    scene = placed("cow", "hen", "farmer", "hen")
    plan = planned("joint,headroom=0", scene, Request("desk", 0), town())
    assert plan.labels == ["desk", "mug", "clerk", "mug"]


def test_what_cannot_be_turned_is_hidden():
    chances = np.ones((6, 6))
    chances[list(SIZES).index("hen")] = 0
    case = placed("cow", "hen", "farmer"), Request("desk", 0), town()
    plan = planned("joint,headroom=0", *case, pspm=pspm_of(list(SIZES), chances))
    assert [item.label for item in plan.objects] == ["desk", None, "clerk"]


def test_a_lone_object_gets_company():
    plan = planned("joint", Scene(640, 480, [RACKET]), Request("baseball bat", 0), COCO)
    assert ("person", None) in [(item.label, item.was) for item in plan.objects]


def test_it_chooses_the_object_that_needs_least():
    plan = planned("joint,headroom=0", placed("cow", "farmer", "hen"), Request("hen"), town())
    assert plan.victims == [2] and plan.measures["changes"] == 0


@pytest.mark.parametrize("size", [50, 1_000])
def test_crowds_get_consistent_plans(size):
    scene = random_scene(np.random.default_rng(0), COCO.labels, size)
    assert planned("joint", scene, Request("zebra", 0), COCO).measures["consistent"]


def test_boxes_without_area_and_bad_options_are_handled():
    flat = Scene(9, 9, [Object("cup", (3, 3, 3, 3)), Object("spoon", (20, 20, 30, 30))])
    assert planned("joint", flat, Request("zebra", 0), COCO).objects[0].label == "zebra"
    with pytest.raises(TrompeError, match="headroom"):
        planned("joint,headroom=NaN", row_of("cup"), Request("zebra"), COCO)
