import numpy as np
import pytest
from context.made_up import ANIMALS, graph_context, random_scene, row_of, zoo

from trompe.context import load_context
from trompe.errors import TrompeError
from trompe.planners import start_plan
from trompe.planners.resolve import resolve_request
from trompe.storage.digests import generator
from trompe.values.request import Request
from trompe.values.scene import Object, Scene

COCO = load_context()
TABLE = row_of("cup", "spoon", "dining table", "cup")


def resolved(request, scene=TABLE, context=COCO, seed=0, annotated=()):
    return resolve_request(scene, request, context, generator(seed), annotated)


@pytest.mark.parametrize(
    "given",
    [
        Request("random", "random"),
        Request("far", count=2),
        Request("cat, near"),
        Request(hide="cup", object="random"),
    ],
)
def test_a_resolved_request_stays_as_it_is(given):
    once = resolved(given)
    assert once != given and resolved(once, seed=1) == once


def test_the_object_becomes_its_box_and_the_target_the_contexts_spelling():
    assert resolved(Request("Aeroplane", "rightmost cup")) == Request(
        "airplane", TABLE.objects[3].box
    )
    assert resolved(Request("cat, Dog,")).target == ("cat", "dog")


def test_the_second_of_two_objects_on_one_box_can_be_chosen():
    scene = Scene(9, 9, [Object("cup", (1, 1, 5, 5)), Object("bowl", (1, 1, 5, 5))])
    assert start_plan(scene, resolved(Request("cat", "bowl"), scene), COCO).victims == [1]


def test_a_drawn_target_is_absent_from_the_scene_and_the_annotations():
    scene, annotated = row_of("ant", "bee"), ["COW", "unicorn"]
    drawn = {
        resolved(Request("random"), scene, zoo(), seed, annotated).target for seed in range(40)
    }
    assert drawn == {"dog", "eel", "fox"}


def test_with_no_label_absent_only_r1_can_draw():
    scene = row_of(*ANIMALS)
    drawn = {resolved(Request("random", 0), scene, zoo(), seed).target for seed in range(60)}
    assert drawn == set(ANIMALS[1:])
    with pytest.raises(TrompeError, match="name the target"):
        resolved(Request("random"), scene, zoo())


def test_near_mid_and_far_go_by_mean_distance_to_the_labels_present():
    present = COCO.labels.positions(set(TABLE.labels))
    absent = [label for label in COCO.labels if label not in TABLE.labels]
    ranked = sorted(
        absent, key=lambda name: COCO.distances[COCO.labels.position(name), present].mean()
    )
    found = [resolved(Request(word)).target for word in ("near", "mid", "far")]
    assert found == [ranked[4], ranked[38], ranked[72]]  # of 77
    assert resolved(Request("near"), row_of()).target in COCO.labels


def test_words_that_are_labels_are_labels():
    context = graph_context(np.ones((4, 4), int), ["near", "salt, coarse", "all", "ant"])
    scene = row_of("ant", "all")
    assert resolved(Request("near"), scene, context).target == "near"
    assert resolved(Request("salt, coarse"), scene, context).target == "salt, coarse"
    assert start_plan(scene, resolved(Request(hide="all"), scene, context), context).victims == [1]


@pytest.mark.parametrize(
    ("given", "scene", "message"),
    [
        (Request("aeroplan"), TABLE, 'did you mean "airplane"'),
        (Request("randm"), TABLE, 'did you mean "random"'),
        (Request(","), TABLE, "target is empty"),
        (Request("cat,dog", 0), TABLE, "one object takes one target"),
        (Request("cat,dog", count=600), TABLE, "at most 1,000"),
        (Request("cat"), row_of("unicorn"), 'no label "unicorn"'),
        (Request("cat", 0), row_of(), "nothing was detected"),
        (Request(hide="all"), row_of(), "nothing was detected"),
        (Request(hide="cat"), TABLE, 'no detected object is "cat"'),
        (Request(hide="cup", object=1), TABLE, 'is "spoon", not "cup"'),
    ],
)
def test_bad_requests_are_explained(given, scene, message):
    with pytest.raises(TrompeError, match=message):
        resolved(given, scene)


@pytest.mark.parametrize("count", [None, 1, 3])
def test_r2_and_r3_take_the_boxes_of_highest_density(count):
    scene = random_scene(np.random.default_rng(0), ["cup", "fork"], 8)
    plan = start_plan(scene, Request("kite", count=count), COCO)
    ranked = np.argsort(-COCO.placement.density("kite", scene.centres))
    assert plan.victims == sorted(ranked[: count or 1])
    assert not any(plan.objects[index].changes for index in plan.helpers)


def test_mixed_targets_each_go_where_they_fit():
    scene = Scene(100, 100, [Object("cup", (5, 30, 95, 99)), Object("cup", (48, 15, 52, 25))])
    for target in [("traffic light", "bed"), ("bed", "traffic light")]:
        assert start_plan(scene, Request(target), COCO).labels == ["bed", "traffic light"]


@pytest.mark.parametrize("scene", [row_of(), row_of("cup")])
def test_boxes_are_added_when_there_are_too_few(scene):
    plan = start_plan(scene, Request("cat", count=3), COCO)
    assert plan.labels == ["cat"] * 3 and "too few objects" in plan.notes[0]
    assert [item.was for item in plan.objects].count(None) == 3 - len(scene.objects)
    assert plan.boxes.min() >= 0 and (plan.boxes[:, 2:] <= [scene.width, scene.height]).all()


def test_targets_that_are_odd_in_themselves_get_a_note():
    assert "inconsistent" in start_plan(TABLE, Request(("spoon", "zebra")), COCO).notes[0]
    assert "as many as 40" in start_plan(TABLE, Request("toaster", count=40), COCO).notes[-1]
