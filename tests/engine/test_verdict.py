import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import toy
import trompe
from trompe import Object, Request, Scene, plan_scene
from trompe.detectors.surrogate import Surrogate
from trompe.engine.verdict import Victim, appears, judge, meets
from trompe.perturbers import load_perturber
from trompe.perturbers.loss import Goal, plan_distance
from trompe.values.boxes import iou

LEFT, RIGHT, BELOW = (0, 0, 10, 10), (50, 0, 60, 10), (0, 50, 10, 60)


def scene(*objects):
    return Scene(100, 100, tuple(Object(label, box) for label, box in objects))


CLEAN = scene(("cup", LEFT), ("spoon", RIGHT))


@pytest.mark.parametrize(
    ("request_", "reported", "hit", "at_least"),
    [
        (Request("cat", 0), [("cat", LEFT)], True, True),
        (Request("cat", 0), [("Cat", (0, 0, 10, 3.1))], True, True),
        (Request("cat", 0), [("cat", (0, 0, 10, 3))], False, False),
        (Request("cat", 0), [("cat", RIGHT)], False, False),
        (Request("cat"), [("cat", BELOW), ("cat", LEFT)], True, True),
        (Request("cat"), [("dog", LEFT)], False, False),
        (Request("cat", count=2), [("cat", BELOW), ("cat", LEFT)], True, True),
        (Request("cat", count=2), [("cat", BELOW), ("cat", LEFT), ("cat", RIGHT)], False, True),
        (Request("cat,dog"), [("cat", BELOW), ("dog", LEFT)], True, True),
        (Request("cat,dog"), [("cat", BELOW), ("cat", LEFT)], False, False),
        (Request(hide="cup"), [("spoon", RIGHT), ("cup", BELOW)], True, True),
        (Request(hide="cup"), [("bowl", LEFT)], False, False),
        (Request(hide="all"), [("spoon", RIGHT)], False, False),
        (Request(hide="all"), [], True, True),
    ],
)
def test_when_a_request_is_met(request_, reported, hit, at_least):
    plan = plan_scene(CLEAN, request_)
    assert meets(plan, scene(*reported)) is hit
    assert appears(plan, scene(*reported), exactly=False) is at_least


def test_hiding_takes_along_whatever_would_still_be_reported_there():
    clean = scene(("person", LEFT), ("horse", (0, 2, 10, 12)), ("dog", RIGHT))
    plan = plan_scene(clean, Request(hide="person"))
    assert plan.labels == ["dog"]
    assert meets(plan, scene(("dog", RIGHT)))


# Two people, one half behind the other, as YOLOX-Nano saw them; and what an attack left of them.
FRONT, BEHIND, TV = (147, 130, 412, 614), (278, 109, 437, 596), (93, 118, 399, 388)


def large(*objects):
    return Scene(640, 640, tuple(Object(label, box) for label, box in objects))


def verdict(request, clean, reported, planned_on=None):
    plan = plan_scene(large(*planned_on or clean), request, planner="single")
    victim = Victim(trompe.wrap(toy.Toy()), trompe.load_context("coco"))
    return judge(victim, plan, large(*clean), large(*reported), {})


@pytest.mark.parametrize(
    ("person", "hit"),
    [
        ((154, 115, 428, 614), False),
        ((200, 150, 260, 220), False),  # only the head
        ((0, 0, 380, 640), False),  # in a much larger box
        ((266, 102, 441, 561), True),  # the one behind
        ((500, 0, 600, 300), True),
    ],
)
def test_an_object_that_is_still_reported_has_not_become_the_target(person, hit):
    clean = [("person", FRONT), ("person", BEHIND)]
    found = verdict(Request("tv", 0), clean, [("tv", TV), ("person", person)])
    assert (found.appeared, found.hit, found.fooled, found.unnoticed) == (True, hit, hit, hit)
    assert hit or (found.followed <= 0.5 and "still reports person" in found.reason)


def test_a_hidden_object_is_not_reported_in_a_larger_box():
    clean = [("person", (114, 86, 254, 471)), ("tennis racket", (75, 129, 118, 235))]
    found = verdict(Request(hide="all"), clean, [("tennis racket", (20, 90, 200, 300))])
    assert (found.appeared, found.hit, found.followed) == (True, False, 0.5)


def test_the_victims_own_name_for_the_object_must_go_too():
    reported = [("cat", FRONT), ("truck", FRONT)]
    assert not verdict(Request("cat", 0), [("truck", FRONT)], reported, [("car", FRONT)]).hit


def test_a_second_label_on_the_same_object_is_no_other_object():
    twin = (150, 135, 412, 614)
    clean = [("car", FRONT), ("truck", twin)]
    assert not verdict(Request("cat", 0), clean, [("cat", FRONT), ("car", twin)]).hit


BOXES = st.tuples(*[st.integers(0, 12)] * 2, *[st.integers(1, 9)] * 2).map(
    lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3])
)


@given(BOXES, st.lists(BOXES, max_size=3), st.lists(BOXES, max_size=3))
def test_still_reported_agrees_with_counting_pixels(attacked, others, reports):
    def pixels(box):
        return {(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])}

    def fit(a, b):
        return len(pixels(a) & pixels(b)) / len(pixels(a) | pixels(b))

    still_reported = any(
        2 * len(pixels(report) & pixels(attacked)) > min(map(len, map(pixels, (report, attacked))))
        and not any(fit(report, other) > fit(report, attacked) for other in others)
        for report in reports
    )
    clean = [("person", box) for box in (attacked, *others)]
    reported = [("cat", attacked), *(("person", box) for box in reports)]
    assert verdict(Request("cat", 0), clean, reported).hit is not still_reported


class Blurred(toy.Toy):
    """It also sees a cup, with another pattern, in a box around the first cell."""

    def candidates(self, images):
        boxes, logits = super().candidates(images)
        around = torch.full_like(logits[:, :1], -9)
        around[..., 1] = 2 + (images[:, 0, :16, 16:32].mean((1, 2))[:, None] - 0.5) * 300
        return torch.cat([boxes, boxes[:, :1] * 4], 1), torch.cat([logits, around], 1)


@pytest.mark.parametrize("perturber", ["whitebox", "pgd"])
def test_the_perturbers_remove_the_old_label_first(toy_world, perturber):
    image = np.full((64, 96, 3), 128, np.uint8)
    image[:16, :16] = 128 + 6 * toy.pattern("cup")
    detector, request = trompe.wrap(Blurred()), Request("zebra", (0, 0, 16, 16))
    clean = Scene(96, 64, (Object("cup", request.object),))
    plan = plan_scene(clean, request, planner="single", context=toy_world.context)
    surrogate = Surrogate.of(detector)
    (candidates,) = surrogate.candidates([torch.tensor(image).permute(2, 0, 1).float()])
    assert plan_distance(candidates, Goal.of(plan, surrogate)).faults.victims == 2
    given = [image], [plan], [surrogate], 10, [np.random.default_rng(0)]
    assert meets(plan, detector(load_perturber(perturber)(*given)[0].image))


def test_on_a_real_photograph_the_person_behind_does_not_take_the_attacked_ones_place(data):
    photograph, name = (
        data / "coco/val2017/000000000872.jpg",
        f"yolox:{data}/detectors/yolox_nano.onnx",
    )
    result = trompe.attack(photograph, Request("tv", "largest"), name, planner="single")
    people = result.verdicts[0].scene.keeping(["person"]).boxes
    assert result.fooled
    assert (iou(FRONT, people) < iou(BEHIND, people)).all()
