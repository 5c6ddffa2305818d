import pytest

from trompe.datasets import load_dataset, load_splits
from trompe.errors import TrompeError
from trompe.values.scene import Object


def test_parts_are_not_objects_and_difficult_objects_are(write, voc):
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    dataset = load_dataset(write({"a.xml": voc("person", inside=head)}))
    assert dataset.scene(0).objects == (Object("person", (10, 20, 40.5, 35)),)
    assert dataset.difficult.tolist() == [True]


def test_devkit_years_are_joined_and_class_lists_are_not_splits(write, voc):
    root = write(
        {
            "VOC2007/Annotations/1.xml": voc("cat", filename="1.jpg"),
            "VOC2007/Annotations/2.xml": voc("dog", filename="2.jpg"),
            "VOC2007/JPEGImages/2.jpg": (100, 50),
            "VOC2007/ImageSets/Main/trainval.txt": "\ufeff1\r\n\r\n",
            "VOC2007/ImageSets/Main/test.txt": "2.jpg\n",
            "VOC2007/ImageSets/Main/cat_test.txt": "2 -1\n",
            "VOC2012/Annotations/2012_1.xml": voc("cat", filename="2012_1.jpg"),
            "VOC2012/ImageSets/Main/trainval.txt": "2012_1\n",
            "VOC2012/ImageSets/Main/test.txt": "2012_9\n",
        }
    )
    training = load_dataset(root)
    assert (training.image_names, training.labels) == (("1.jpg", "2012_1.jpg"), ("cat", "dog"))
    for path in ("", "VOC2007", "VOC2007/Annotations", "VOC2007/ImageSets/Main/test.txt"):
        assert load_dataset(root / path, "test").image_path(0) == root / "VOC2007/JPEGImages/2.jpg"
    with pytest.raises(TrompeError, match=r'no split "val" .*choose from test, trainval'):
        load_dataset(root, "val")


def test_labelimg_with_a_stale_filename_and_no_size(write, voc):
    xml = voc("cat", filename="old.jpg", size=(0, 0))
    root = write({"new.xml": xml, "new.PNG": (80, 60), "old.jpg": (9, 9), "._new.xml": "junk"})
    dataset = load_dataset(root)
    assert (dataset.image_path(0), dataset.sizes.tolist()) == (root / "new.PNG", [[80, 60]])


def test_roboflow_folders_are_splits(write, voc):
    root = write(
        {"train/a.rf.1.xml": voc("cat"), "valid/b.rf.2.xml": voc("dog"), "valid/b.rf.2.jpg": (9, 9)}
    )
    assert load_dataset(root).scene(0).labels == ["cat"]
    assert load_dataset(root, "valid").image_path(0) == root / "valid/b.rf.2.jpg"


def test_a_listed_image_must_exist_except_in_cvat_exports(write, voc):
    root = write({"Annotations/day/a b.xml": voc("cat"), "ImageSets/Main/x.txt": "day/a b\nc\n"})
    with pytest.raises(TrompeError, match='line 2: "c" has no file'):
        load_dataset(root)
    assert load_dataset(write({"labelmap.txt": "cat:::"})).image_names == ("day/a b",)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>', "entities"),
        ("<annotation><object>", "a.xml is not valid XML"),
        ("<annotations><image/></annotations>", "export as VOC or COCO"),
        ("<annotation><a>零件</a></annotation>".encode("gbk"), "declare its encoding"),
        ("<annotation><a>pièce</a></annotation>".encode("latin-1"), "declare its encoding"),
    ],
)
def test_faults_are_named(write, xml, message):
    with pytest.raises(TrompeError, match=message):
        load_dataset(write({"a.xml": xml}) / "a.xml")


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "Big5", "UTF-16", "UTF-16BE", "UTF-32"])
def test_the_declared_encoding_is_honoured(write, voc, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?><!--{"-x" * 9000}-->{voc("魚")}'
    assert load_dataset(write({"a.xml": text.encode(encoding)})).labels == ("魚",)


def test_other_xml_is_passed_over_but_damaged_xml_is_not(write, voc):
    root = write({"a.xml": voc("cat"), "project.xml": "<project/>"})
    assert len(load_dataset(root)) == 1
    with pytest.raises(TrompeError, match=r"b\.xml is not valid XML"):
        load_dataset(write({"b.xml": ""}))


def test_lists_by_class_make_the_splits_where_there_are_no_others(write, voc):
    lists = {
        "red_cat_train": "a 1.jpg 1\r\nb.jpg -1",
        "red_cat_val": "c.jpg -1",
        "dog_train": "d.jpg  1",
        "dog_val": "b.jpg 1",
    }
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    root = write(files | {f"Annotations/{name}.xml": voc("cat") for name in ("a 1", *"bcd")})
    assert [each.image_names for each in load_splits(root)] == [("a 1", "d"), ("b", "c")]
    assert load_dataset(root, "dog_val").image_names == ("b",)
    assert load_dataset(root / "ImageSets/Main/dog_train.txt").image_names == ("d",)


def test_a_name_that_ends_in_a_number_is_not_a_flag(write, voc):
    files = {f"Annotations/{name}.xml": voc("cat") for name in ("day", "day 1")}
    assert load_dataset(write(files | {"ImageSets/train.txt": "day 1"})).image_names == ("day 1",)


def test_a_list_that_fits_no_file_is_the_cause_that_is_named(write, voc):
    root = write({"Annotations/a.xml": voc("cat"), "ImageSets/Main/train.txt": "b"})
    with pytest.raises(TrompeError, match='line 1: "b" has no file'):
        load_dataset(root)


def test_files_that_name_one_photograph_are_both_kept(write, voc):
    files = {f"{label}.xml": voc(label, filename="old.jpg") for label in ("cat", "dog")}
    root = write(files | {"old.jpg": (100, 50)})
    dataset = load_dataset(root)
    assert (len(dataset), dataset.position_of(root / "old.jpg")) == (2, None)
