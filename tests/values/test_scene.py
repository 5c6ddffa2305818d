import pytest

from trompe.errors import TrompeError
from trompe.values.scene import Object, Scene

CUP = {"label": "cup", "box": [1, 2, 3, 4]}


def test_a_typed_scene_reads_as_a_clean_one():
    typed = {"Width": "10", "HEIGHT": 8.0, "objects": [{"Label": " cup\0", "box": [1, 2, "3", 4]}]}
    scene = Scene.from_dict(typed)
    assert scene == Scene(10, 8, (Object("cup", (1, 2, 3, 4)),)) == Scene.from_dict(scene.to_dict())


def test_a_plan_reads_without_its_hidden_objects():
    objects = [CUP | {"was": "cat"}, CUP | {"label": None, "was": "dog"}]
    assert Scene.from_dict({"width": 9, "height": 9, "objects": objects}).labels == ["cup"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": [5, 5, 1, 1]}, "is not a box"),
        ({"box": [1, 2, 3]}, "objects.0.box"),
        ({"label": " "}, "label is empty"),
        ({"score": float("nan")}, "not a score"),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(TrompeError, match=message):
        Scene.from_dict({"width": 9, "height": 9, "objects": [CUP | change]})
