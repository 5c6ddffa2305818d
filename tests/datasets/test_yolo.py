import pytest
from hypothesis import given, strategies as st

from trompe.datasets import load_dataset, load_splits
from trompe.errors import TrompeError
from trompe.values.scene import Object

CAT, DOG = "0 0.5 0.5 0.5 0.5\n", "1 0.5 0.5 0.5 0.5\n"
NAMES = "names: [cat, dog]\n"


@pytest.mark.parametrize(
    "line",
    [
        "0 0.5 0.5 0.5 0.5",
        "0.0\t0.5  0.5 5e-1 .5 \r\n",
        "0 0,5 0,5 0,5 0,5",
        "0,0.5,0.5,0.5,0.5",
        "0 0.5 0.5 0.5 0.5 0.93",
        "0 0.25 0.25 0.75 0.25 0.5 0.75",
    ],
)
def test_boxes_and_polygons(write, line):
    root = write({"classes.txt": "cat\r\n\r\n", "a.txt": line, "a.jpg": (100, 40)})
    assert load_dataset(root).scene(0).objects == (Object("cat", (25, 10, 75, 30)),)


@pytest.mark.parametrize(
    "paths",
    [
        "train: train/images\nval: valid/images\ntest:",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "train: /content/pets/train/images\nval: C:\\pets\\valid\\images",
        "path: ../datasets/pets\ntrain: [train/images]\nval: valid",
        "",
    ],
)
def test_paths_of_other_machines(write, paths):
    files = {"train/labels/a.txt": CAT, "valid/labels/b.txt": DOG, "valid/images/b.JPG": (8, 4)}
    root = write(files | {"data.yaml": NAMES + paths})
    training, held_out = load_splits(root / "data.yaml")
    assert (training.scene(0).labels, held_out.scene(0).labels) == (["cat"], ["dog"])
    assert held_out.image_path(0) == root / "valid/images/b.JPG"
    assert load_dataset(root / "valid").scene(0) == held_out.scene(0)


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "cat", "notes.json": {}, "labels/a.txt": CAT, "images/a.png": (8, 4)},
        {"boxes/classes.txt": "cat", "boxes/a.txt": CAT, "photos/a.png": (8, 4)},
        {"train/_darknet.labels": "cat", "train/a.txt": CAT, "train/a.png": (8, 4)},
        {
            "obj.names": "cat",
            "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/lost.png",
            "obj_train_data/a.txt": CAT,
            "obj_train_data/a.png": (8, 4),
        },
        {
            "data.yaml": "names:\n  0: cat\npath: .\nTrain: Train.txt",
            "Train.txt": "data/images/Train/a.png",
            "labels/Train/a.txt": CAT,
            "images/Train/a.png": (8, 4),
        },
    ],
    ids=["Label Studio", "LabelImg", "Roboflow Darknet", "CVAT YOLO 1.1", "CVAT Ultralytics"],
)
def test_layouts_of_labelling_tools(write, files):
    dataset = load_dataset(write(files | {"README.txt": "Exported today"}))
    assert len(dataset) == 1
    assert dataset.scene(0).objects == (Object("cat", (2, 1, 6, 3)),)
    assert dataset.position_of(dataset.image_path(0)) == 0


@pytest.mark.parametrize("path", ["", "data", "data/obj.data", "data/obj.names", "data/obj"])
def test_darknet_names_are_those_of_its_data_file(write, path):
    files = {
        "data/coco.names": "person",
        "data/obj.names": "nut",
        "data/obj.data": "# mine\nclasses= 1\ntrain  = data/train.txt\nnames = 'data/obj.names'",
        "data/train.txt": "data/obj/a.jpg",
        "data/obj/a.txt": CAT,
        "data/obj/a.jpg": (8, 4),
    }
    assert load_dataset(write(files) / path).scene(0).objects == (Object("nut", (2, 1, 6, 3)),)


def test_the_file_that_is_named_wins(write, voc):
    files = {"a.txt": CAT, "b.txt": DOG, "a.xml": voc("bird"), "mine.names": "nut\nbolt"}
    root = write(files | {"classes.txt": "cat\ndog"})
    assert load_dataset(root / "mine.names").labels == ("nut", "bolt")
    assert load_dataset(root / "classes.txt").labels == ("cat", "dog")
    write({"data.yaml": NAMES + "val: first.txt", "first.txt": "a.jpg", "val.txt": "b.jpg"})
    assert load_dataset(root / "val.txt").labels == ("dog",)


@pytest.mark.parametrize("folder", ["", "data/", "data/img/"])
@pytest.mark.parametrize(
    "stray",
    ["label more bolts", "", "10, 13,  16, 30,  33, 23,  30, 61", "à faire".encode("cp1252")],
)
def test_other_files_are_neither_labels_nor_images(write, folder, stray):
    files = {"data/obj.names": "cat", "data/img/a.txt": CAT, "data/img/a.jpg": (8, 4)}
    files |= {"data/img/empty.jpg": (8, 4), "chart.png": (8, 4), f"{folder}todo.txt": stray}
    files[f"{folder}test.txt"] = stray
    assert load_dataset(write(files)).image_names == ("data/img/a.jpg", "data/img/empty.jpg")


@given(
    st.sampled_from(["{}", "{:.18e}", "{:+.3f}", "{:E}"]),
    st.sampled_from([" ", "\t", ",", ", ", ";"]),
    st.sampled_from(["", "\ufeff", "\n" * 999, "# a note\r\n" * 999]),
)
def test_the_finder_accepts_all_that_the_reader_does(tmp_path_factory, number, gap, start):
    root = tmp_path_factory.mktemp("found")
    (root / "classes.txt").write_text("cat")
    (root / "a.txt").write_bytes((start + gap.join(map(number.format, [0] + [0.5] * 4))).encode())
    assert load_dataset(root).scene(0).centres.tolist() == [[0.5] * 4]


def test_a_list_may_leave_out_folders_and_extensions(write):
    files = {"classes.txt": "cat\ndog", "labels/a.txt": CAT, "labels/b.txt": DOG}
    training, held_out = load_splits(write(files | {"train.txt": "a", "val.txt": "b"}))
    assert (training.scene(0).labels, held_out.scene(0).labels) == (["cat"], ["dog"])


def test_images_without_labels_and_labels_without_images(write):
    files = {"images/train/a.jpg": (8, 4), "labels/train/b.txt": DOG, "labels/train/c.txt": ""}
    dataset = load_dataset(write(files | {"data.yaml": NAMES + "train: images/train"}))
    assert [dataset.scene(i).labels for i in range(3)] == [[], ["dog"], []]
    assert dataset.scene(1).centres.tolist() == [[0.5] * 4]
    assert (dataset.image_path(1), dataset.position_of("elsewhere/b.jpg")) == (None, 1)


def test_names_stay_text_and_keypoints_are_not_polygons(write):
    config = "names: [no, 010]\nkpt_shape: [1, 2]"
    labels = "0 0.5 0.5 0.5 0.5 0 0\n1 0.5 0.5 0.5 0.5 1 1"
    scene = load_dataset(write({"data.yaml": config, "labels/a.txt": labels})).scene(0)
    assert (scene.labels, scene.centres.tolist()) == (["no", "010"], [[0.5] * 4] * 2)


def test_each_folder_keeps_its_own_class_order(write):
    files = {"train/classes.txt": "cat\ndog", "val/classes.txt": "dog\ncat"}
    training, held_out = load_splits(write(files | {"train/a.txt": CAT, "val/b.txt": CAT}))
    assert (training.scene(0).labels, held_out.scene(0).labels) == (["cat"], ["dog"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": CAT}, "no classes.txt or data.yaml"),
        ({"a.txt": CAT, "a.names": "cat", "b.names": "dog"}, "could name the classes; give one"),
        ({"a.txt": CAT, "obj.data": "names = lost.names"}, "names: lost.names, which is not"),
        ({"a.txt": CAT.encode("utf-16"), "classes.txt": "cat"}, "a.txt is not UTF-8"),
        ({"a.txt": "cat .5 .5 .5 .5", "classes.txt": "cat"}, "not a class number"),
        ({"a.txt": "0 .5 .5 .5 .5 .4 .4 2 .6 .6 2", "classes.txt": "cat"}, "kpt_shape"),
        ({"a.txt": CAT + DOG, "classes.txt": "cat"}, "line 2: class 1 is not among the 1"),
        ({"a.txt": "0 50 50 20 20", "classes.txt": "cat"}, "shares of the image"),
        ({"a.txt": CAT + "0 0.5 0.5", "classes.txt": "cat"}, "neither a box"),
        ({"a.txt": CAT, "classes.txt": "cat\n\ndog"}, "line 2 is blank"),
        ({"a.txt": CAT, "data.yaml": "nc: 2"}, "needs the classes' names"),
        ({"val/a.txt": CAT, "data.yaml": NAMES + "train: trian\nval: val"}, "train: trian"),
    ],
)
def test_faults_are_named(write, files, message):
    with pytest.raises(TrompeError, match=message):
        load_dataset(write(files))
