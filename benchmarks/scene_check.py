"""The context checks' false alarms, and what they catch of a study's attacks at 5% of those.

    python benchmarks/scene_check.py DETECTOR CONTEXT WORK_FOLDER PHOTOGRAPHS... [--studies DIR...]

In each folder of photographs, the even positions calibrate and the odd ones are checked.
Detections are kept in the work folder, so a second run is quick.
"""

import argparse
import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean

import numpy as np

import trompe
from trompe.defences.load import load_defence
from trompe.storage.digests import digest
from trompe.studies.results import counts, grouped
from trompe.studies.stats import Rate, paired_difference
from trompe.values.images import list_images


def naive_bayes(scene, context):
    """A simpler defender than ours: the oddest label, by its box and by pairs of labels."""
    labels, pairs = context.labels, context.cooccurrence.counts + 0.5
    present, company = labels.positions(scene.labels), np.log(pairs / pairs.sum(1, keepdims=True))
    fits = np.array([context.placement.log_density(name, scene.centres) for name in labels])
    surprises = [0.0]
    for index, own in enumerate(present):
        others = company[:, present[:index] + present[index + 1 :]].sum(1) / len(present) ** 0.5
        belief = np.log(context.box_counts + 1) + fits[:, index].clip(-10) + others
        surprises.append(np.logaddexp.reduce(belief) - belief[own])
    return max(surprises)


def remembered(detector, folder):
    def detect(path):
        file = folder / f"{digest(detector.fingerprint, path.name)}.json"
        if not file.exists():
            file.write_text(json.dumps(detector(path).to_dict()))
        return trompe.load_scene(file)

    folder.mkdir(parents=True, exist_ok=True)
    return cache(detect)


def at_five_percent(score, clean):
    """As `trompe calibrate` sets it."""
    values = np.array([[score(scene)] for scene in clean])
    fitted = trompe.Calibration(("score",), values, 0.05, {}, ())
    return lambda scene: fitted.assess(np.array([score(scene)])).flagged


def report_attacks(folders, detector, checks):
    lines = (line for f in folders for line in (f / "results.jsonl").read_text().splitlines())
    family = detector.name.partition(":")[0]
    rows = [r for r in map(json.loads, lines) if counts(r) and r["victim"].startswith(family)]
    print("\nmethod | hit | unnoticed | objects changed | hits flagged by", " | ".join(checks))
    unnoticed = defaultdict(dict)
    for (method,), own in grouped(rows, "method").items():
        hits = [trompe.Scene.from_dict(row["scene"]) for row in own if row["hit"]]
        for row in own:
            flagged = any(
                row["defences"][name]["flagged"] for name in ("clique", "layout", "scene")
            )
            unnoticed[method][row["case"]] = row["hit"] and not flagged
        changed = mean(row["plan"]["measures"]["changes"] for row in own)
        cells = (
            Rate.of(r["hit"] for r in own),
            Rate.of(unnoticed[method].values()),
            f"{changed:.1f}",
        )
        print(method, *cells, *(Rate.of(map(check, hits)) for check in checks.values()), sep=" | ")
    for first, second in (("glow", "zqa"), ("joint", "glow")):
        new, old = (
            next(v for k, v in unnoticed.items() if k.startswith(n)) for n in (first, second)
        )
        print(f"{first} − {second}:", paired_difference(list(new.values()), [old[c] for c in new]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("context")
    parser.add_argument("work", type=Path)
    parser.add_argument("photographs", nargs="+")
    parser.add_argument("--studies", nargs="*", type=Path, default=[])
    parser.add_argument("--limit", type=int, help="photographs of each folder")
    options = parser.parse_args()

    detector, context = trompe.load_detector(options.detector), trompe.load_context(options.context)
    detect = remembered(detector, options.work)
    folders = {Path(f).name: list_images([f])[: options.limit] for f in options.photographs}
    calibrating = [detect(path) for paths in folders.values() for path in paths[0::2]]
    names = ["clique", "scene", *["layout"] * bool(context.layouts)]
    ours = {name: cache(load_defence(name, context=context)) for name in names}
    checks = {name: lambda s, check=check: check(s).flagged for name, check in ours.items()}
    checks["any of those"] = lambda scene: any(check(scene).flagged for check in ours.values())
    checks["scene, calibrated"] = at_five_percent(lambda s: ours["scene"](s).score, calibrating)
    checks["naive Bayes, calibrated"] = at_five_percent(
        lambda s: naive_bayes(s, context), calibrating
    )

    print(f"calibrated on {len(calibrating)}\nclean images |", " | ".join(checks))
    groups = {name: [detect(path) for path in paths[1::2]] for name, paths in folders.items()}
    checked = [scene for own in groups.values() for scene in own]
    for name, scenes in (groups | {"all": checked}).items():
        print(name, *(Rate.of(map(check, scenes)) for check in checks.values()), sep=" | ")
    swapped = at_five_percent(lambda s: ours["scene"](s).score, checked)
    print("scene, calibrated, with the halves swapped:", Rate.of(map(swapped, calibrating)))
    if options.studies:
        report_attacks(options.studies, detector, checks)


if __name__ == "__main__":
    main()
