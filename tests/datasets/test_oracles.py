"""The readers against each other, against other libraries and against published counts."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, strategies as st

from trompe.datasets import load_dataset, load_splits

SIDES = ("xmin", "ymin", "xmax", "ymax")
spans = st.tuples(st.integers(-20, 79), st.integers(1, 60)).map(lambda s: (s[0], s[0] + s[1]))
boxes = st.tuples(spans, spans).map(lambda both: (both[0][0], both[1][0], both[0][1], both[1][1]))


@given(st.lists(st.tuples(st.sampled_from([0, 1]), boxes), min_size=1, max_size=5, unique=True))
def test_three_formats_give_one_scene(tmp_path_factory, objects):
    root, names = tmp_path_factory.mktemp("formats"), ["cat", "dog"]
    rows, lines, xml = [], "", "<size><width>100</width><height>80</height></size>"
    for label, box in objects:
        x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
        rows.append({"image_id": 1, "category_id": label, "bbox": [x, y, width, height]})
        lines += f"{label} {(x + width / 2) / 100} {(y + height / 2) / 80} "
        lines += f"{width / 100} {height / 80}\n"
        sides = "".join(f"<{side}>{at}</{side}>" for side, at in zip(SIDES, box, strict=True))
        xml += f"<object><name>{names[label]}</name><bndbox>{sides}</bndbox></object>"
    images = [{"id": 1, "file_name": "a.png", "width": 100, "height": 80}]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    document = {"images": images, "annotations": rows, "categories": categories}
    PIL.Image.new("RGB", (100, 80)).save(root / "a.png")
    (root / "a.txt").write_text(lines)
    expected = np.clip([box for _, box in objects], 0, [100, 80, 100, 80])
    for name, text in [
        ("a.json", json.dumps(document)),
        ("a.xml", f"<annotation>{xml}</annotation>"),
        ("data.yaml", f"names: {names}"),
    ]:
        (root / name).write_text(text)
        scene = load_dataset(root / name).scene(0)
        assert scene.labels == [names[label] for label, _ in objects]
        assert scene.boxes == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    ["coco/annotations/instances_val2017.json", "exports/roboflow_coco/_annotations.coco.json"],
)
def test_coco_agrees_with_pycocotools(data, name):
    oracle = pytest.importorskip("pycocotools.coco").COCO(data / name)
    dataset = load_dataset(data / name)
    assert dataset.image_ids.tolist() == sorted(oracle.imgs)
    for position, image_id in enumerate(dataset.image_ids):
        rows, scene = oracle.imgToAnns[image_id], dataset.scene(position)
        expected = np.reshape([row["bbox"] for row in rows], (-1, 2, 2)).cumsum(axis=1)
        assert scene.labels == [oracle.cats[row["category_id"]]["name"] for row in rows]
        assert np.allclose(scene.boxes, expected.clip(0, dataset.sizes[position]).reshape(-1, 4))


def assert_agrees(dataset, oracle, shift):
    assert len(dataset) == len(oracle)
    for path, detections in oracle.annotations.items():
        scene = dataset.scene(dataset.position_of(path))
        assert scene.labels == [oracle.classes[number] for number in detections.class_id]
        assert scene.boxes == pytest.approx(detections.xyxy + shift, abs=1)


def with_pictures(annotations, folder):
    """supervision needs the images, which the exports come without."""
    folder.mkdir()
    for path in annotations:
        PIL.Image.new("RGB", (640, 480)).save(folder / f"{path.stem}.jpg")
    return str(folder)


def test_voc_agrees_with_supervision(data, tmp_path):
    reader = pytest.importorskip("supervision").DetectionDataset
    folder = data / "exports/labelimg_voc"
    images = with_pictures(folder.glob("*.xml"), tmp_path / "images")
    # supervision subtracts 1 from every coordinate.
    assert_agrees(load_dataset(folder), reader.from_pascal_voc(images, str(folder)), shift=1)


def test_yolo_polygons_agree_with_supervision(data, tmp_path):
    reader = pytest.importorskip("supervision").DetectionDataset
    root = shutil.copytree(data / "exports/roboflow_yolo", tmp_path / "sharks")
    (root / "train").chmod(0o755)
    images = with_pictures((root / "train/labels").iterdir(), root / "train/images")
    oracle = reader.from_yolo(images, str(root / "train/labels"), str(root / "data.yaml"))
    assert_agrees(load_dataset(root), oracle, shift=0)


def test_repeated_yolo_rows_are_dropped_as_ultralytics_drops_them(write):
    utils = pytest.importorskip("ultralytics.data.utils")
    rng = np.random.default_rng(0)
    boxes = ["0 0.5 0.5 0.2 0.2", "0 .50 5e-1 0.2 0.200", "1 0.5 0.5 0.2 0.2", "0 0.4 0.5 0.2 0.2"]
    polygons = ["0 .1 .1 .9 .1 .9 .9", "0 .1 .1 .1 .9 .9 .9", "1 .1 .1 .9 .1 .9 .9"]
    for rows in [boxes, polygons] * 10:
        labels = "\n".join(rng.choice(rows, 5))
        root = write({"classes.txt": "a\nb", "a.png": (100, 50), "a.txt": labels})
        files = str(root / "a.png"), str(root / "a.txt")
        kept = utils.verify_image_label((*files, "", False, 2, 0, 0, False))[1]
        scene = load_dataset(root).scene(0)
        ours = np.c_[[label == "b" for label in scene.labels], scene.centres]
        assert sorted(ours.round(4).tolist()) == sorted(kept.astype(float).round(4).tolist())


def test_a_vott_export(data):
    training, held_out = load_splits(data / "fish")
    assert (len(training), len(held_out), training.labels) == (40, 10, ("Fish",))
    objects = sum(path.read_text().count("<object>") for path in data.glob("fish/*/*.xml"))
    assert len(training.boxes) + len(held_out.boxes) == objects
    assert load_dataset(data / "fish", "Fish_val").image_names == held_out.image_names
    assert all(map(held_out.image_path, range(10)))


def test_voc_2007(data):
    training, held_out = load_splits(data / "VOC2007")
    people = [training.scene(i).labels.count("person") for i in range(len(training))]
    assert sum(count * (count - 1) // 2 for count in people) == 11_425
    assert (len(training), len(held_out), len(training.labels)) == (5011, 4952, 20)
    for path in (data / "VOC2007/JPEGImages").iterdir():
        assert held_out.image_path(held_out.position_of(path)) == path
        assert training.position_of(path) is None
