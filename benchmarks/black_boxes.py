"""Attacks on victims that give no gradient: the studies, and their rates over all the victims.

python benchmarks/black_boxes.py DATA OUT [NAME ...]

It runs the named studies, resuming where they stopped, and prints the rates of all that are done.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from export_steps import FILES

import trompe
from trompe.studies.stats import Rate, paired_difference

RELABEL = {"target": "random", "object": "largest"}
ZERO = {"name": "no query", "planner": "joint", "perturber": "transfer"}
HIDING = ZERO | {"planner": "single"}


def studies(data):
    """By name. Those that share their first word share a folder, and so their attacks."""
    small = {name: f"{name}:{data}/detectors/{file}" for name, file in FILES.items()}
    every = small | {"detr": "hf:facebook/detr-resnet-50"}
    coco = {
        "images": f"{data}/coco/val2017",
        "part": "2/2",
        "annotations": f"{data}/coco/annotations/instances_val2017.json",
    }
    for seed, (name, victim) in enumerate(every.items(), 101):
        others = [one for one in every.values() if one != victim]
        study = coco | {"objects": [2, 6], "seed": seed, "requests": [RELABEL]}
        study |= {"surrogates": others, "victims": [victim]}
        yield f"{name}-16", study | {"cases": 25, "eps": [16], "methods": [ZERO]}
        yield f"{name}-others", study | {"cases": 15, "eps": [10, 30], "methods": [ZERO]}
        asking = ZERO | {"name": "five queries", "queries": 5}
        yield f"{name}-queries", study | {"cases": 15, "eps": [16], "methods": [ZERO, asking]}
    unnamed = coco | {"cases": 24, "seed": 107, "victims": [*every.values()]}
    yield "default-relabel", unnamed | {"eps": [30], "requests": [RELABEL], "methods": [ZERO]}
    unnamed |= {"cases": 20, "seed": 105, "eps": [8], "victims": [*small.values()]}
    methods = [HIDING, HIDING | {"name": "1,000 queries", "queries": 1000}]
    requests = [{"hide": True, "object": "largest"}]
    yield "default-hide", unnamed | {"requests": requests, "methods": methods}
    fish = [f"{name}:{data}/detectors/fish_{name}.onnx" for name in ("yolox", "nanodet")]
    unnamed = {"images": f"{data}/fish/JPEGImages", "annotations": f"{data}/fish", "eps": [8]}
    unnamed |= {"victims": [trompe.load_detector(one, labels=["Fish"]) for one in fish]}
    unnamed |= {"cases": 20, "part": "2/2", "requests": [{"hide": "all"}], "methods": [HIDING]}
    yield "fish-hide", unnamed


def rate(rows, key):
    by_image = defaultdict(list)
    for row in rows:
        by_image[row["image"]].append(row)
    if key == "surviving":
        counts = ("surviving", "clean_objects")
        groups = ([sum(row[k] for row in own) for k in counts] for own in by_image.values())
    else:
        groups = ((sum(row[key] for row in own), len(own)) for own in by_image.values())
    return f"{key} {Rate.pooled(groups)}"


def summarise(out):
    groups = defaultdict(list)
    for path in sorted(out.glob("*.json")):
        first, kind = path.stem.split("-")
        kind = path.stem if first in ("default", "fish") else f"left out, {kind}"
        for row in json.loads(path.read_text()):
            if row["status"] == "done" and not row["already_met"]:
                for victim in ("all", row["victim"].split("/")[-1]):
                    groups[kind, row["eps"], row["method"], victim].append(row)
    for (kind, eps, method, victim), rows in sorted(groups.items()):
        figures = [rate(rows, key) for key in ("hit", "fooled", "unnoticed", "surviving")]
        for key in ("psnr", "seconds", "queries"):
            values = [row[key] for row in rows]
            figures.append(f"{key} {statistics.median(values):.1f} (at most {max(values):.0f})")
        if method != ZERO["name"]:
            without = {(r["case"], r["victim"]): r for r in groups[kind, eps, ZERO["name"], victim]}
            hits = [(row["hit"], without[row["case"], row["victim"]]["hit"]) for row in rows]
            figures.append(f"gain {paired_difference(*zip(*hits, strict=True))}")
        print(f"{kind}, ε = {eps}, {method}, {victim}: {'; '.join(figures)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()

    for name in given.names:
        study = dict(studies(given.data.absolute()))[name]
        results = trompe.study(study, given.out / name.split("-")[0])
        (given.out / f"{name}.json").write_text(json.dumps(results.rows))
    summarise(given.out)


if __name__ == "__main__":
    main()
