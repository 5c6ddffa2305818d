"""Stated sizes against the photographs. A painted rectangle shows where each box belongs."""

import json

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from hypothesis import given, strategies as st

from trompe.datasets import dataset as module, load_dataset, load_splits
from trompe.errors import TrompeError

SIDES = ("xmin", "ymin", "xmax", "ymax")


def annotate(folder, form, boxes, size=(200, 100)):
    """One box in each of 0.png, 1.png and so on."""
    if form == "voc":
        for number, box in enumerate(boxes):
            sides = "".join(f"<{side}>{at}</{side}>" for side, at in zip(SIDES, box, strict=True))
            (folder / f"{number}.xml").write_text(
                f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
                f"<object><name>nut</name><bndbox>{sides}</bndbox></object></annotation>"
            )
        return
    images = [
        {"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1]}
        for number in range(len(boxes))
    ]
    rows = [
        {"image_id": number, "category_id": 0, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for number, (x1, y1, x2, y2) in enumerate(boxes)
    ]
    document = {"images": images, "annotations": rows, "categories": [{"id": 0, "name": "nut"}]}
    (folder / "a.json").write_text(json.dumps(document))


def photograph(path, box=(0, 0, 1, 1), size=(200, 100), orientation=1):
    """Paints a box of a 200 by 100 picture, and returns where Pillow shows it after resizing."""
    picture, exif = PIL.Image.new("L", (200, 100)), PIL.Image.Exif()
    picture.paste(255, box)
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    picture.resize(size, PIL.Image.Resampling.NEAREST).save(path, exif=exif)
    with PIL.Image.open(path) as saved:
        return PIL.ImageOps.exif_transpose(saved).getbbox()


forms = pytest.mark.parametrize("form", ["coco", "voc"])


@given(
    st.sampled_from(["coco", "voc"]),
    st.floats(0.3, 3),
    st.sampled_from([1, 5, 6, 7, 8]),
    st.tuples(st.integers(0, 110), st.integers(0, 40), st.integers(120, 200), st.integers(50, 100)),
)
def test_boxes_follow_a_photograph_that_is_resized_or_turned(
    tmp_path_factory, form, scale, orientation, box
):
    root = tmp_path_factory.mktemp("sizes")
    annotate(root, form, [box])
    size = int(200 * scale), int(100 * scale)
    shown = photograph(root / "0.png", box, size, orientation)
    scene = load_dataset(root).scene(0)
    assert (scene.width, scene.height) == (size if orientation == 1 else size[::-1])
    assert scene.boxes[0] == pytest.approx(shown, abs=1)


@forms
def test_halved_photographs_in_splits_and_in_another_folder(tmp_path, tmp_path_factory, form):
    annotate(tmp_path, form, [(20, 10, 121, 90)] * 2)
    for name in ("0.png", "1.png"):
        photograph(tmp_path / name, size=(100, 50))
    training, held_out = load_splits(tmp_path)
    assert training.scene(0) == held_out.scene(0)
    assert held_out.scene(0).boxes.tolist() == [[10, 5, 60.5, 45]]
    copy = tmp_path_factory.mktemp("copies") / "0.png"
    photograph(copy, size=(66, 33))
    assert held_out.annotations_of(copy) == [
        {"label": "nut", "box": [6.6, 3.3, 39.93, 29.7], "ignore": False, "crowd": False}
    ]


@forms
@pytest.mark.parametrize(
    ("size", "orientation"), [((200, 100), 6), ((100, 200), 1), ((400, 200), 1)]
)
def test_a_box_that_fits_only_the_photograph_decides_for_all(tmp_path, form, size, orientation):
    boxes = [(20, 130, 70, 190), (10, 10, 50, 50)]
    annotate(tmp_path, form, boxes)
    for name in ("0.png", "1.png"):
        photograph(tmp_path / name, size=size, orientation=orientation)
    dataset = load_dataset(tmp_path)
    assert [dataset.scene(at).objects[0].box for at in (0, 1)] == boxes
    assert np.array_equal(dataset.boxes, boxes)
    assert dataset.sizes[:, 1].tolist() == [200, 200]


@forms
def test_a_box_that_fits_only_the_unturned_pixels_decides_for_all(tmp_path, form):
    boxes = [(120, 10, 190, 50), (10, 20, 50, 40)]
    annotate(tmp_path, form, boxes)
    shown = [photograph(tmp_path / f"{n}.png", box, orientation=6) for n, box in enumerate(boxes)]
    assert load_dataset(tmp_path).scene(1).boxes[0] == pytest.approx(shown[1])


@forms
@pytest.mark.parametrize(
    ("size", "orientation", "cause"),
    [((200, 100), 6, "100×200.*EXIF"), ((100, 200), 1, "turned"), ((150, 150), 1, "cropped")],
)
def test_what_the_files_leave_open_is_named(tmp_path, form, size, orientation, cause):
    annotate(tmp_path, form, [(10, 10, 50, 50)])
    photograph(tmp_path / "0.png", size=size, orientation=orientation)
    dataset = load_dataset(tmp_path)
    with pytest.raises(TrompeError, match=cause):
        dataset.scene(0)
    with pytest.raises(TrompeError, match="states the size 200×100"):
        dataset.annotations_of(tmp_path / "0.png")


@forms
def test_boxes_outside_the_stated_size_are_not_clipped_away(tmp_path, form):
    annotate(tmp_path, form, [(20, 130, 70, 190)])
    with pytest.raises(TrompeError, match="wholly outside its stated size, 200×100"):
        load_dataset(tmp_path)
    annotate(tmp_path, form, [(10, 10, 50, 50)], size=(0, 0))
    with pytest.raises(TrompeError, match="no width and height"):
        load_dataset(tmp_path)


def test_yolo_shares_fit_a_photograph_that_is_elsewhere(write):
    root = write({"set/classes.txt": "nut", "set/a.txt": "0 .5 .5 .5 .5", "a.jpg": (200, 100)})
    assert load_dataset(root / "set").annotations_of(root / "a.jpg")[0]["box"] == [50, 25, 150, 75]


def test_crowds_and_difficult_objects_are_told_apart(write, coco):
    document = coco({"a.jpg": [0, 0, 0]})
    document["annotations"][1]["iscrowd"] = document["annotations"][2]["ignore"] = 1
    found = load_dataset(write({"a.json": document})).annotations_of("a.jpg")
    assert [(item["ignore"], item["crowd"]) for item in found] == [(0, 0), (1, 1), (1, 0)]


@forms
def test_loading_opens_no_photograph_whose_size_is_not_in_doubt(tmp_path, form, monkeypatch):
    annotate(tmp_path, form, [(10, 10, 202, 50)] * 2)
    photograph(tmp_path / "0.png")
    monkeypatch.setattr(module, "size_and_orientation", None)
    load_splits(tmp_path)
