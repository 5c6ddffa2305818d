"""mAP and recall against the annotations."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from trompe.studies.coco import coco_dataset, xywh
from trompe.studies.results import Results, Truth
from trompe.values.boxes import areas, as_array, iou
from trompe.values.labels import Labels, same_labels
from trompe.values.scene import FOUND_IOU, Scene

FALSE, FORGIVEN = -1, -2
CLEAN = ("clean", None)


class Accuracy(NamedTuple):
    map: float  # over IoU from 0.5 to 0.95
    map50: float
    images: int


def matches(truth: Truth, scene: Scene) -> list[int]:
    """For each report, the annotated object that it finds, FALSE or FORGIVEN. As in COCO's
    evaluation, the reports choose by falling score.
    """
    boxes = as_array([item["box"] for item in truth])
    same = same_labels(scene.labels, (item["label"] for item in truth))
    ignored = np.array([item["ignore"] for item in truth], dtype=bool)
    crowds = np.array([bool(item.get("crowd")) for item in truth], dtype=bool)
    fits = iou(scene.boxes, boxes)
    overlaps = fits * (areas(scene.boxes)[:, None] + areas(boxes)) / (1 + fits)
    fits = np.where(crowds, overlaps / (areas(scene.boxes)[:, None] + 1e-12), fits) * same
    found, free = [], np.ones(len(truth), dtype=bool)
    for fit in fits:
        merits = (fit + ~ignored) * (free & (fit >= FOUND_IOU))
        if merits.any():
            free[best := int(merits.argmax())] = crowds[merits.argmax()]
        found.append(FALSE if not merits.any() else FORGIVEN if ignored[best] else best)
    return found


def as_truth(scene: Scene) -> Truth:
    """A detector's own reports, to stand in for annotations."""
    return [{"label": o.label, "box": list(o.box), "ignore": False} for o in scene.objects]


def accuracies(results: Results) -> dict[tuple[str, str, str, Any], Accuracy]:
    """By request, victim, method and ε. A case that could not be attacked keeps its clean image."""
    labels = Labels(results.manifest["labels"])
    samples: dict[tuple[str, str, str, Any], list[tuple[Truth, Any]]] = defaultdict(list)
    for case, rows, clean, record in results.whole():
        if case["annotations"] is None:
            continue
        faint = {key: as_rows(scene[2], labels) for key, scene in record["scenes"].items()}
        before = {row["victim"]: faint[row["scene_key"]] for row in clean}
        for victim, found in before.items():
            samples[case["group"], victim, *CLEAN].append((case["annotations"], found))
        for row in rows:
            if row["status"] != "failed" and row["victim"] in before:
                found = faint[row["scene_key"]] if row["attacked"] else before[row["victim"]]
                samples[case["group"], row["victim"], row["method"], row["eps"]].append(
                    (case["annotations"], found)
                )
    return {key: evaluate(images, labels) for key, images in samples.items()}


def as_rows(objects: Iterable[Any], labels: Labels) -> Any:
    """From each report's label, box and score."""
    rows = [
        [labels.position(label), *box, score] for label, box, score in objects if label in labels
    ]
    return np.array(rows, dtype=np.float32).reshape(-1, 6)


def evaluate(images: list[tuple[Truth, Any]], labels: Labels) -> Accuracy:
    """Each image's annotations, with its reports `as_rows`."""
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
