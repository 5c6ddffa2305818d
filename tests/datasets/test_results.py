import pytest

from trompe.datasets import load_scenes
from trompe.errors import TrompeError
from trompe.values.scene import Object, Scene


def row(image=0, category=1, score=0.9, **more):
    found = {"image_id": image, "category_id": category, "bbox": [10, 20, 30, 15], "score": score}
    return found | more


def test_a_scene_file_keeps_its_order_and_its_weak_objects(write):
    scene = Scene(9, 9, (Object("cat", (1, 1, 2, 2), 0.1), Object("dog", (1, 1, 2, 2), 0.9)))
    path = write({"a.json": scene.to_dict()}) / "a.json"
    assert load_scenes(path) == [(str(path), scene)]
    assert load_scenes(path, threshold=0.5)[0][1].labels == ["dog"]


def test_results_take_names_and_sizes_from_annotations(write, coco):
    rows = [row(1, 0, 0.2), row(0, 0, 0.6), row(0, 1, 0.8), row(0, 1, 0.5)]
    root = write({"r.json": rows, "a.json": coco({"a.jpg": [], "b.jpg": []})})
    box = (10, 20, 40, 35)
    assert load_scenes(root / "r.json", root / "a.json") == [
        ("a.jpg", Scene(100, 50, (Object("dog", box, 0.8), Object("cat", box, 0.6)))),
        ("b.jpg", Scene(100, 50, ())),
    ]
    assert load_scenes(root / "r.json", root / "a.json", 0.0)[1][1].labels == ["cat"]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ([row(1), row(2), row(3)], ["1.jpg", "002.jpg", "3.jpg"]),
        ([row(0), row(1), row(2)], ["1.jpg", "002.jpg", "3.jpg"]),
        ([row(1, file_name="1.jpg"), row(2, file_name="002.jpg")], ["1.jpg", "002.jpg"]),
        ([row("002.png")], ["002.jpg"]),
        ([row(1), row(2)], "image_id 1 is 002.jpg by the ids in .* and 1.jpg by its names"),
        ([row(0), row(3)], "has the image 3"),
        ([row(1, file_name="1.jpg"), row(1, file_name="3.jpg")], "have one image_id"),
    ],
)
def test_ids_are_read_one_way_in_a_whole_file(write, coco, rows, names):
    root = write({"r.json": rows, "a.json": coco({"1.jpg": [], "002.jpg": [], "3.jpg": []})})
    if isinstance(names, str):
        with pytest.raises(TrompeError, match=names):
            load_scenes(root / "r.json", root / "a.json")
    else:
        assert [name for name, _ in load_scenes(root / "r.json", root / "a.json")] == names


@pytest.mark.parametrize(
    ("rows", "labels"),
    [([row(category_name="shark")], ["shark"]), ([row(0, 18), row(0, 84, 0.1)], ["dog"])],
)
def test_results_alone_where_the_labels_are_certain(write, rows, labels):
    [(name, scene)] = load_scenes(write({"r.json": rows}) / "r.json")
    assert (name, scene.labels) == ("0", labels)


@pytest.mark.parametrize("ids", [[1, 18], [0, 84], [12, 84], [1, 91], ["cat"]])
def test_ids_that_need_not_be_coco_are_not_guessed(write, ids):
    with pytest.raises(TrompeError, match="--annotations"):
        load_scenes(write({"r.json": [row(0, category) for category in ids]}) / "r.json")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no detections"),
        ([row(7)], "has the image 7"),
        ([row(0, 5)], "its category, 5"),
        ([row(score=90)], "from 0 to 1"),
        ([{"image_id": 0, "category_id": 0}], 'has no "score"'),
    ],
)
def test_faults_are_named(write, coco, rows, message):
    root = write({"r.json": rows, "a.json": coco({"a.jpg": []})})
    with pytest.raises(TrompeError, match=message):
        load_scenes(root / "r.json", root / "a.json")
