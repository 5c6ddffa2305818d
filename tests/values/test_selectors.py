import numpy as np
import pytest

from trompe.errors import TrompeError
from trompe.values.request import Request
from trompe.values.scene import Object, Scene
from trompe.values.selectors import select_object

SCENE = Scene(
    100,
    100,
    (
        Object("boat", (0, 0, 10, 10), 0.99),
        Object("boat", (60, 0, 90, 30), 0.9),
        Object("traffic light", (10, 40, 70, 100), 0.5),
    ),
)


def select(typed):
    return select_object(SCENE, Request("cat", typed).object, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("typed", "index"),
    [
        ("largest", 2),
        ("confident", 1),
        ("1", 1),
        ("boat", 0),
        ("Right-most  boat", 1),
        ("random Traffic_Light", 2),
        ("[58, 0, 90, 31]", 1),
    ],
)
def test_selectors(typed, index):
    assert select(typed) == index


@pytest.mark.parametrize(
    ("typed", "message"),
    [("3", "has 0 to 2"), ("cup", "the scene has boat"), ("90,90,99,99", "no detected object at")],
)
def test_a_selector_that_finds_nothing_says_what_is_there(typed, message):
    with pytest.raises(TrompeError, match=message):
        select(typed)
