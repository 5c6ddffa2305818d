import json

from trompe.values.plan import Plan, PlannedObject
from trompe.values.request import Request
from trompe.values.scene import Object, Scene

LEFT, MIDDLE, RIGHT = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)
PLAN = Plan(
    50,
    10,
    (
        PlannedObject("cat", LEFT, 0.9, "cup", "victim"),
        PlannedObject("couch", MIDDLE, 0.8, "sofa", "helper"),
        PlannedObject(None, RIGHT, 0.7, "spoon", "helper"),
    ),
    Request("cat", LEFT),
)


def reported(*objects):
    return Scene(50, 10, [Object(*found) for found in objects])


def test_a_plan_survives_json_and_reads_as_the_scene_it_aims_at():
    plan = PLAN.noting("A note.", score=1.5)
    stored = json.loads(json.dumps(plan.to_dict()))
    assert Plan.from_dict(stored) == plan
    assert Scene.from_dict(stored).labels == plan.labels == ["cat", "couch"]


def test_another_spelling_is_not_a_change():
    assert [item.changes for item in PLAN.objects] == [True, False, True]
    assert PLAN.relabel({1: "dog"}).objects[1].changes and PLAN.labels[1] == "couch"


def test_an_object_is_carried_out_with_its_label_at_an_iou_over_the_threshold():
    assert PLAN.carried_out(reported(("cat", (0, 0, 10, 3.1)), ("sofa", MIDDLE))).all()
    missed = reported(("cat", (0, 0, 10, 3)), ("dog", MIDDLE), ("fork", RIGHT))
    assert not PLAN.carried_out(missed).any()
    assert PLAN.carried_out(reported()).tolist() == [False, False, True]


def test_an_object_that_should_stay_does_not_undo_the_hiding_of_its_neighbour():
    objects = (
        PlannedObject(None, LEFT, 0.9, "person", "victim"),
        PlannedObject("horse", (0, 2, 10, 10), 0.8, "horse", "helper"),
    )
    plan = Plan(50, 10, objects, Request(hide="person"))
    assert plan.carried_out(reported(("horse", (0, 2, 10, 10)))).all()


def test_duplicates_and_unplanned_objects_are_strays():
    assert PLAN.strays(reported(("cat", LEFT), ("couch", MIDDLE))) == 0
    assert PLAN.strays(reported(("cat", LEFT), ("cat", LEFT), ("dog", MIDDLE))) == 2
