"""mAP and recall against the annotations."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from trompe.studies.coco import coco_dataset, xywh
from trompe.studies.results import Results, Truth
from trompe.values.boxes import iou
from trompe.values.labels import Labels, label_key
from trompe.values.scene import Scene

RECALL_IOU = 0.5
CLEAN = ("clean", None)


class Accuracy(NamedTuple):
    map: float  # over IoU from 0.5 to 0.95
    map50: float
    images: int


def recalled(truth: Truth, scene: Scene) -> list[tuple[str, bool]]:
    """Each annotated object's label, and whether a report of its own has that label and place."""
    wanted = [item for item in truth if not item["ignore"]]
    keys = np.array([label_key(item["label"]) for item in wanted], dtype=object)
    same = keys[:, None] == np.array([label_key(label) for label in scene.labels], dtype=object)
    close = same & (iou([item["box"] for item in wanted], scene.boxes) > RECALL_IOU)
    found = {
        row
        for row, column in zip(*linear_sum_assignment(close, maximize=True), strict=True)
        if close[row, column]
    }
    return [(item["label"], index in found) for index, item in enumerate(wanted)]


def accuracies(
    results: Results, lowest_score: float = 0
) -> dict[tuple[str, str, str, Any], Accuracy]:
    """By request, victim, method and ε. A case that could not be attacked keeps its clean image."""
    labels = Labels(results.manifest["labels"])
    samples: dict[tuple[str, str, str, Any], list[tuple[Truth, Any]]] = defaultdict(list)
    for case, rows, clean, record in results.whole():
        if case["annotations"] is None:
            continue
        faint = {
            key: _as_rows(scene[2], labels, lowest_score) for key, scene in record["scenes"].items()
        }
        before = {row["victim"]: faint[row["scene_key"]] for row in clean}
        for victim, found in before.items():
            samples[case["group"], victim, *CLEAN].append((case["annotations"], found))
        for row in rows:
            if row["status"] != "failed" and row["victim"] in before:
                found = faint[row["scene_key"]] if row["attacked"] else before[row["victim"]]
                samples[case["group"], row["victim"], row["method"], row["eps"]].append(
                    (case["annotations"], found)
                )
    return {key: _evaluate(images, labels) for key, images in samples.items()}


def _as_rows(objects: list[Any], labels: Labels, lowest_score: float) -> Any:
    rows = [
        [labels.position(label), *box, score]
        for label, box, score in objects
        if label in labels and score >= lowest_score
    ]
    return np.array(rows, dtype=np.float32).reshape(-1, 6)


def _evaluate(images: list[tuple[Truth, Any]], labels: Labels) -> Accuracy:
    from faster_coco_eval import COCO, COCOeval_faster

    dataset = coco_dataset([({}, truth) for truth, _ in images], labels)
    found = [
        {
            "image_id": number,
            "category_id": int(row[0]) + 1,
            "bbox": xywh(row[1:5]),
            "score": row[5],
        }
        for number, (_, rows) in enumerate(images, start=1)
        for row in rows.tolist()
    ]
    if not found or not dataset["annotations"]:
        return Accuracy(0.0, 0.0, len(images))
    # COCO's evaluation overwrites `ignore` with `iscrowd`, which forgives any report inside the
    # box. An area out of every range makes it pass over the object and its one match alone.
    for annotation in dataset["annotations"]:
        if annotation["ignore"]:
            annotation["area"] = -1
    truth = COCO(dataset)
    evaluation = COCOeval_faster(
        truth, truth.loadRes(found), "bbox", print_function=lambda *_: None
    )
    evaluation.run()
    return Accuracy(
        max(float(evaluation.stats[0]), 0), max(float(evaluation.stats[1]), 0), len(images)
    )
