import pytest

from trompe import Object, Request, Scene, plan_scene
from trompe.engine.verdict import meets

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
    assert meets(plan, scene(*reported), exactly=False) is at_least


def test_hiding_takes_along_whatever_would_still_be_reported_there():
    clean = scene(("person", LEFT), ("horse", (0, 2, 10, 12)), ("dog", RIGHT))
    plan = plan_scene(clean, Request(hide="person"))
    assert plan.labels == ["dog"]
    assert meets(plan, scene(("dog", RIGHT)))
