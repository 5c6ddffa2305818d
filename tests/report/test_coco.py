import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from studies.lab import lines, where

import toy
import trompe
from trompe.studies.accuracy import CLEAN, accuracies
from trompe.studies.folder import Folder
from trompe.studies.results import Results
from trompe.values.images import load_image


def reference_map(truth, detector, files):
    """pycocotools on fresh detections. `files` maps its image ids to paths."""
    category = {item["name"]: item["id"] for item in truth.dataset["categories"]}
    found = [
        {
            "image_id": number,
            "category_id": category[item.label],
            "bbox": [*item.box[:2], toy.CELL, toy.CELL],
            "score": item.score,
        }
        for number, path in files.items()
        for item in detector.detect(path, 0.05).objects
    ]
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.params.imgIds = list(files)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:2]


def test_map_agrees_with_pycocotools_on_the_exported_dataset(studied):
    truth, rows = COCO(studied.out / "attacked.coco.json"), studied.rows()
    clean = {case["id"]: case["image"] for case in lines(studied.out / "cases.jsonl")}
    measured = accuracies(Results.read(Folder(studied.out)))
    assert len(measured) == 2 * (1 + 4)
    assert any(0.1 < accuracy.map < 0.9 for accuracy in measured.values())
    for (_, victim, *cell), accuracy in measured.items():
        is_clean = tuple(cell) == CLEAN
        method, eps = (rows[0]["method"], rows[0]["eps"]) if is_clean else cell
        files = {
            image["id"]: studied.out / (clean[image["case"]] if is_clean else image["file_name"])
            for image in where(truth.dataset["images"], method=method, eps=eps)
        }
        expected = reference_map(truth, trompe.load_detector(victim), files)
        assert accuracy == pytest.approx((*expected, 8), abs=1e-6)


def test_the_export_holds_each_attacked_image_with_its_true_objects(studied):
    source = trompe.load_dataset(studied.annotations)
    exported = trompe.load_dataset(studied.out / "attacked.coco.json")
    rows = where(studied.rows(), victim=studied.toy)
    assert len(exported) == len(rows) == 32

    def objects(dataset, position):
        own = range(dataset.starts[position], dataset.starts[position + 1])
        return [(dataset.labels[dataset.label_ids[i]], dataset.boxes[i].tolist()) for i in own]

    for position, row in enumerate(rows):
        assert (
            load_image(exported.image_path(position)) == load_image(studied.out / row["attacked"])
        ).all()
        assert objects(exported, position) == objects(
            source, source.position_of(studied.out / row["image"])
        )


def test_without_annotations_the_export_says_that_a_model_labelled_it(studied, tmp_path):
    trompe.study(studied.write(cases=1), tmp_path)
    export = json.loads((tmp_path / "attacked.coco.json").read_text())
    (row,) = lines(tmp_path / "results.jsonl")
    assert [image["model_labelled"] for image in export["images"]] == [True]
    labels = [export["categories"][a["category_id"] - 1]["name"] for a in export["annotations"]]
    assert labels == [item["was"] for item in row["plan"]["objects"]]
