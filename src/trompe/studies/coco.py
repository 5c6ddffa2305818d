"""The attacked images as a COCO dataset, for other tools to evaluate or train on."""

from collections.abc import Iterable
from typing import Any

from trompe.studies.results import Results, Truth
from trompe.values.labels import Labels


def as_coco(results: Results) -> dict[str, Any]:
    """Each attacked image with the true objects of its clean image."""
    images: dict[tuple[Any, ...], tuple[dict[str, Any], Truth]] = {}
    for case, rows, _, _ in results.whole():
        for row in (row for row in rows if row["attacked"]):
            plan = row["plan"]
            guessed = [
                {"label": o["was"], "box": o["box"], "ignore": False}
                for o in plan["objects"]
                if o["was"]
            ]
            about = {
                "file_name": row["attacked"],
                "width": plan["width"],
                "height": plan["height"],
                "model_labelled": case["annotations"] is None,
                **{key: row[key] for key in ("case", "method", "eps", "target")},
            }
            truth = guessed if case["annotations"] is None else case["annotations"]
            images.setdefault(
                (row["case"], row["method"], row["eps"], row["attacked"]), (about, truth)
            )
    return coco_dataset(images.values(), Labels(results.manifest["labels"]))


def coco_dataset(images: Iterable[tuple[dict[str, Any], Truth]], labels: Labels) -> dict[str, Any]:
    dataset: dict[str, Any] = {
        "info": {"description": "Attacked by Trompe"},
        "images": [],
        "annotations": [],
    }
    dataset["categories"] = [{"id": at + 1, "name": name} for at, name in enumerate(labels)]
    for number, (about, truth) in enumerate(images, start=1):
        dataset["images"].append({"id": number, **about})
        for item in (item for item in truth if item["label"] in labels):
            box = xywh(item["box"])
            # Older studies did not tell a crowd from a difficult object.
            is_crowd = bool(item.get("crowd", item["ignore"]))
            dataset["annotations"].append(
                {
                    "id": len(dataset["annotations"]) + 1,
                    "image_id": number,
                    "category_id": labels.position(item["label"]) + 1,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(is_crowd),
                    "ignore": int(item["ignore"] and not is_crowd),
                }
            )
    return dataset


def xywh(box: Any) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
