import pickle

import pytest

from trompe.datasets import load_dataset, load_splits
from trompe.errors import TrompeError
from trompe.values.parts import Part


def test_parts_are_disjoint_and_keep_their_scenes(write, coco):
    dataset = load_dataset(write({"a.json": coco({f"{n}.jpg": [n % 2] * n for n in range(7)})}))
    for number in (1, 2, 3):
        part = pickle.loads(pickle.dumps(dataset.part(Part(number, 3))))
        positions = range(number - 1, 7, 3)
        assert [part.scene(i) for i in range(len(part))] == [dataset.scene(i) for i in positions]
        assert part.image_ids.tolist() == list(positions)
    assert len(dataset.part(Part(9, 9))) == 0


@pytest.mark.parametrize(
    ("photographs", "expected"),
    [([], "test"), (["val/b.jpg"], "val"), (["val/b.jpg", "test/c.jpg"], "test")],
)
def test_the_held_out_split_is_one_with_photographs(write, coco, photographs, expected):
    names = {"train": "a.jpg", "val": "b.jpg", "test": "c.jpg"}
    files = {f"{split}.json": coco({name: [0]}) for split, name in names.items()}
    training, held_out = load_splits(write(files | dict.fromkeys(photographs, (100, 50))))
    assert (training.split, held_out.split) == ("train", expected)


def test_validation_images_are_taken_out_of_trainval(write, voc):
    lists = {"trainval": "1\n2", "train": "1", "val": "2", "test": "unreleased"}
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    root = write(files | {f"Annotations/{n}.xml": voc("cat") for n in (1, 2)})
    assert [split.image_ids.tolist() for split in load_splits(root)] == [[1], [2]]


@pytest.mark.parametrize("paths", ["", "train: labels\nval: labels"])
def test_one_split_is_divided(write, paths):
    files = {f"labels/{n}.txt": "0 .5 .5 .5 .5" for n in range(10)}
    training, held_out = load_splits(write(files | {"data.yaml": "names: [cat]\n" + paths}))
    assert held_out.image_ids.tolist() == [0, 5]
    assert training.image_ids.tolist() == [1, 2, 3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("path", "position"),
    [
        ("photos/a.JPG", 0),
        ("a.png", 1),
        ("a.webp", None),
        ("x/cam1/1.jpg", 2),
        ("cam2/1.jpg", 3),
        ("1.jpg", None),
        ("copies/2.jpg", 4),
        ("cam2/2.jpg", None),
        ("out/cafe\u0301.png", 5),
        ("b.jpg", None),
    ],
)
def test_photographs_are_matched_by_name(write, coco, path, position):
    names = ["a.jpg", "a.png", "cam1/1.jpg", "cam2\\1.jpg", "cam1/2.jpg", "café.jpg"]
    dataset = load_dataset(write({"a.json": coco({name: [0] for name in names})}))
    assert dataset.position_of(path) == position


def test_a_namesake_is_not_taken_for_the_photograph(write, coco):
    files = {"train/a.json": coco({"1.jpg": [0], "x/2.jpg": [0], "y/2.jpg": [0]})}
    root = write(files | {"train/1.jpg": (9, 9), "val/1.jpg": (99, 99), "train/2.jpg": (9, 9)})
    dataset = load_dataset(root)
    assert [dataset.position_of(root / name) for name in ("train/1.jpg", "val/1.jpg")] == [0, None]
    assert [dataset.image_path(1), dataset.image_path(2)] == [None, None]


@pytest.mark.parametrize(
    ("photographs", "held_out_labels", "kept"),
    [
        ([], [1], 2),
        ([], [0], 1),
        (["train/1.jpg", "test/1.jpg"], [0], 2),
        (["train_photos/1.jpg", "test_photos/1.jpg"], [0], 2),
        (["images/1.jpg"], [1], 1),
    ],
)
def test_only_the_same_image_is_taken_out_of_training(
    write, coco, photographs, held_out_labels, kept
):
    files = {"train.json": coco({"1.jpg": [0], "2.jpg": [0]})}
    files["test.json"] = coco({"1.jpg": held_out_labels})
    root = write(files | dict.fromkeys(photographs, (100, 50)))
    assert [len(split) for split in load_splits(root)] == [kept, 1]
    assert len(load_dataset(root, "*")) == kept + 1


def test_a_name_that_fits_several_images_is_an_error(write, coco):
    root = write({"train.json": coco({"1.jpg": [0]}), "val.json": coco({"1.jpg": [1]})})
    dataset = load_dataset(root, "*")
    assert dataset.annotations_of("2.jpg") is None
    with pytest.raises(TrompeError, match="any of 2 annotated images"):
        dataset.annotations_of("1.jpg")


@pytest.mark.parametrize("suffix", [".xml", ".json"])
@pytest.mark.parametrize(
    ("annotations", "photographs"),
    [
        ("annots", "images"),
        ("boxes", "photos"),
        ("set/Annotations", "set/raw"),
        (".", "pictures"),
        ("{}/boxes", "{}/photos"),
        ("{}/annots", "{}/images"),
        ("xmls/{}", "photos/{}"),
    ],
)
def test_folders_may_have_any_name(write, coco, voc, suffix, annotations, photographs):
    files = {"SegmentationClass/train.png": (100, 50)}
    for split in ("train", "val"):
        content = voc("cat") if suffix == ".xml" else coco({f"{split}.jpg": [0]})
        files[f"{annotations.format(split)}/{split}{suffix}"] = content
        files[f"{photographs.format(split)}/{split}.jpg"] = (100, 50)
    root = write(files)
    dataset = load_dataset(root, "*")
    assert {dataset.image_path(at) for at in (0, 1)} == set(root.rglob("*.jpg"))


def test_two_folders_that_could_hold_the_photographs_are_named(write, voc):
    root = write({"boxes/a.xml": voc("cat"), "drawn/a.jpg": (9, 9), "raw/a.jpg": (9, 9)})
    with pytest.raises(TrompeError, match=r"both .*drawn and .*raw have a"):
        load_dataset(root)


def test_what_is_no_single_dataset_is_refused(write, coco, voc):
    root = write({"one/a.json": coco({"a.jpg": [0]}), "two/a.xml": voc("cat"), "three/a.zip": ""})
    for path, split, message in [
        ("", None, "are datasets; give one"),
        ("one", "train", "has no splits"),
        ("three", None, "no annotations in"),
        ("three/a.zip", None, "unpack it"),
        ("four", None, "no such file or folder"),
    ]:
        with pytest.raises(TrompeError, match=message):
            load_dataset(root / path, split)
