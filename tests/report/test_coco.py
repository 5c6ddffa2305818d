import json
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from studies.lab import lines, where

import toy
import trompe
from trompe.studies.accuracy import CLEAN, FORGIVEN, accuracies, matches
from trompe.studies.coco import coco_dataset, xywh
from trompe.studies.folder import Folder
from trompe.studies.results import Results
from trompe.values.images import load_image
from trompe.values.labels import Labels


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


def ap50(truth, reports):
    """Of one clean image. `reports` are (box, score)."""
    scenes = {"clean": [0, 0, [("cat", box, score) for box, score in reports]]}
    case, clean = {"annotations": truth, "group": "g"}, [{"victim": "v", "scene_key": "clean"}]
    results = SimpleNamespace(
        manifest={"labels": ["cat"]}, whole=lambda: [(case, [], clean, {"scenes": scenes})]
    )
    return accuracies(results)["g", "v", *CLEAN].map50


def cat(box, **flags):
    return {"label": "cat", "box": box, "ignore": False} | flags


@pytest.mark.parametrize(
    ("flags", "expected"), [({"crowd": False}, 0.25), ({"crowd": True}, 1), ({}, 1)]
)
def test_only_a_crowd_forgives_false_reports_inside_it(flags, expected):
    truth = [cat([200, 0, 250, 50]), cat([0, 0, 100, 100], ignore=True, **flags)]
    inside = [([at, at, at + 20, at + 20], 0.9) for at in (0, 30, 60)]
    reports = [([0, 0, 100, 95], 0.95), *inside, ([200, 0, 250, 50], 0.6)]
    assert ap50(truth, reports) == pytest.approx(expected)
    exported = coco_dataset([({}, truth)], Labels(["cat"]))["annotations"][1]
    assert (exported["iscrowd"], exported["ignore"]) == ((1, 0) if expected == 1 else (0, 1))


def plain_voc_ap(truth, reports):
    """VOC's matching, read at COCO's 101 levels of recall."""

    def overlap(a, b):
        both = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return both / (
            np.prod(np.subtract(a[2:], a[:2])) + np.prod(np.subtract(b[2:], b[:2])) - both
        )

    free, hits = list(truth), []
    for box, _ in sorted(reports, key=lambda report: -report[1]):
        match = next((item for item in free if overlap(box, item["box"]) > 0.5), None)
        if match:
            free.remove(match)
        if not (match and match["ignore"]):
            hits.append(bool(match))
    recall = np.cumsum(hits) / sum(not item["ignore"] for item in truth)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.mean([precision[recall >= at].max(initial=0) for at in np.linspace(0, 1, 101)])


@pytest.mark.parametrize("seed", range(20))
def test_difficult_objects_follow_voc(seed):
    rng = np.random.default_rng(seed)
    truth = [
        cat([200 * at, 0, 200 * at + 100, 100], ignore=bool(at and rng.random() < 0.5), crowd=False)
        for at in range(6)
    ]
    reports = [
        ((truth[rng.integers(6)]["box"] + rng.uniform(0, 30, 4) * [1, 1, -1, -1]).tolist(), score)
        for score in rng.uniform(0.1, 1, 15)
    ]
    assert ap50(truth, reports) == pytest.approx(plain_voc_ap(truth, reports))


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


@pytest.mark.parametrize("seed", range(30))
def test_reports_are_matched_as_pycocotools_does(seed):
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.uniform(0, 8, (count, 2))
        return np.c_[corners, corners + rng.uniform(10, 20, (count, 2))].tolist()

    truth = [
        {"label": "cup", "box": box, "ignore": crowd, "crowd": crowd}
        for box, crowd in zip(boxes(4), (rng.random(4) < 0.2).tolist(), strict=True)
    ]
    scene = trompe.Scene(
        30, 30, [trompe.Object("cup", box, 1 / (2 + at)) for at, box in enumerate(boxes(6))]
    )
    (known := COCO()).dataset = coco_dataset([({}, truth)], Labels(["cup"]))
    known.createIndex()
    found = [
        {"image_id": 1, "category_id": 1, "bbox": xywh(o.box), "score": o.score} for o in scene
    ]
    (evaluation := COCOeval(known, known.loadRes(found), "bbox")).evaluate()
    ids, ignored = (evaluation.evalImgs[0][key][0] for key in ("dtMatches", "dtIgnore"))
    assert matches(truth, scene) == np.where(ignored, FORGIVEN, ids - 1).tolist()
