import gzip
import json

import pytest

from trompe.datasets import load_dataset
from trompe.errors import TrompeError
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS
from trompe.values.scene import Object, Scene


def test_ids_are_kept_crowds_left_out_and_boxes_clipped(write):
    rows = [
        {"image_id": 9, "category_id": 7, "bbox": [-5, 10.5, 200, 20], "segmentation": [[1, 2]]},
        {"image_id": 9, "category_id": 3, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        {"image_id": "9", "category_id": 3.0, "bbox": [30, 30, -10, -10], "iscrowd": "0"},
        {"image_id": 9, "category_id": 3, "bbox": [], "segmentation": [[1, 2, 8, 2, 5, 6]]},
    ]
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 50} for n in (9, 4)],
        "annotations": rows,
        "categories": [{"id": n, "name": name} for n, name in [(7, "dog"), (3, "cat"), (0, "all")]],
    }
    dataset = load_dataset(write({"a.json": document}) / "a.json")
    assert dataset.labels == ("cat", "dog")
    assert dataset.image_ids.tolist() == [4, 9]
    assert dataset.crowd.tolist() == [False, True, False, False]
    assert dataset.scene(0) == Scene(100, 50, ())
    assert dataset.scene(1).objects == (
        Object("dog", (0, 10.5, 100, 30.5)),
        Object("cat", (20, 20, 30, 30)),
        Object("cat", (1, 2, 8, 6)),
    )


def test_an_archive_beside_its_unpacked_file_counts_once(write, coco):
    document = coco({"a.jpg": [0, 1]})
    root = write({"a.json": document})
    (root / "a.json.gz").write_bytes(gzip.compress(json.dumps(document).encode()))
    assert load_dataset(root / "a.json.gz").scene(0) == load_dataset(root).scene(0)
    assert len(load_dataset(root)) == 1


def test_a_file_is_found_whatever_its_encoding_and_order(write, coco):
    document = {"info": "x" * (2 << 20)} | coco({"a.jpg": [0]})
    assert len(load_dataset(write({"a.json": json.dumps(document).encode("utf-16")}))) == 1


def test_official_layout(write, coco):
    root = write(
        {
            "annotations/instances_train2017.json": coco({"1.jpg": [0]}),
            "annotations/instances_val2017.json": coco({"2.jpg": [1]}),
            "annotations/captions_val2017.json": {"images": [{"id": 1}], "annotations": []},
            "val2017/2.jpg": (100, 50),
        }
    )
    assert load_dataset(root).split == "train2017"
    for path, split in [(root, "val"), (root / "annotations/instances_val2017.json", None)]:
        assert load_dataset(path, split).image_path(0) == root / "val2017/2.jpg"


def test_roboflow_splits_share_labels_without_the_super_category(write, coco):
    names = ("pets", "cat", "dog")
    root = write(
        {
            "train/_annotations.coco.json": coco({"a.jpg": [1]}, names),
            "valid/_annotations.coco.json": coco({"b.jpg": [2]}, names),
            "valid/b.jpg": (100, 50),
        }
    )
    training, validation = load_dataset(root), load_dataset(root, "val")
    assert training.labels == validation.labels == ("cat", "dog")
    assert validation.scene(0).labels == ["dog"]
    assert validation.image_path(0) == root / "valid/b.jpg"


def test_cvat_subsets_are_joined_though_their_ids_and_names_repeat(write, coco):
    files = {f"images/{subset}/frame.png": (100, 50) for subset in ("day", "night")}
    files["annotations/instances_day.json"] = coco({"frame.png": [0]})
    files["annotations/instances_night.json"] = coco({"frame.png": [1]})
    dataset = load_dataset(write(files))
    found = {dataset.image_path(i).parent.name: dataset.scene(i).labels for i in range(2)}
    assert found == {"day": ["cat"], "night": ["dog"]}
    assert [dataset.position_of(dataset.image_path(i)) for i in range(2)] == [0, 1]


def test_label_studio_paths_and_missing_sizes(write, coco):
    document = coco({"..\\..\\media\\upload\\4\\cb06-a.png": [0]})
    document["images"][0] |= {"width": None, "height": None}
    root = write({"result.json": document, "images/cb06-a.png": (80, 60)})
    dataset = load_dataset(root)
    assert dataset.sizes.tolist() == [[80, 60]]
    assert dataset.image_path(0) == root / "images/cb06-a.png"


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("annotations", {"image_id": 5}, 'its image, 5, is not in "images"'),
        ("annotations", {"category_id": 5}, "its category, 5"),
        ("annotations", {"bbox": [1, 2, 3]}, r"must be \[x, y, width, height\]"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "annotation number 1"),
        ("annotations", {"bbox": [0.1, 0.2, 0.3, 0.4]}, "shares of the image"),
        ("images", {"width": 0}, "no width and height"),
        ("images", {"width": 1e30}, "limit"),
        ("images", {"id": 1}, "also has the id 1"),
        ("categories", {"name": " "}, 'has no "name"'),
    ],
)
def test_faults_are_named(write, coco, table, change, message):
    document = coco({"a.jpg": [0], "b.jpg": []})
    document[table][0] |= change
    with pytest.raises(TrompeError, match=message):
        load_dataset(write({"a.json": document}))


def test_too_many_objects_are_refused(write, coco):
    with pytest.raises(TrompeError, match="more objects than the limit"):
        load_dataset(write({"a.json": coco({"a.jpg": [0] * (MAX_ANNOTATED_OBJECTS + 1)})}))
