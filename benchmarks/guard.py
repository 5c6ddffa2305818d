"""The guard's false alarms and cost, and what each of its signals adds.

    python benchmarks/guard.py DETECTOR CALIBRATION PHOTOGRAPHS OTHER_PHOTOGRAPHS [STUDY_FOLDER...]

The odd positions of both folders are used, so calibrate on the even ones. The studies supply
attacks that hit this detector. A calibration of guard-scene needs its `--context`.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import trompe
from trompe.studies.stats import Rate
from trompe.values.images import list_images, resized, through_jpeg

RNG = np.random.default_rng(0)
HARMLESS = {
    "clean": lambda image: image,
    "JPEG at 75": lambda image: through_jpeg(image, 75),
    "noise of σ = 4": lambda image: (
        (image + RNG.normal(0, 4, image.shape)).clip(0, 255).round().astype(np.uint8)
    ),
    "resized to 3/4": lambda image: resized(
        image, image.shape[1] * 3 // 4, image.shape[0] * 3 // 4
    ),
}


def attacked_images(folders, detector):
    groups = defaultdict(set)
    for folder in folders:
        for line in (folder / "results.jsonl").read_text().splitlines():
            row = json.loads(line)
            planner, _, perturber = row["method"].rpartition("+")
            succeeded = (
                row["fooled"] if perturber == "transfer" else row["hit"] and not row["already_met"]
            )
            if succeeded and row["victim"].partition(":")[0] == detector.name.partition(":")[0]:
                plans = "joint" if planner == "joint" else "the papers' planners"
                steps = f"{row['steps']} steps of transfer, {plans}"
                kind = steps if perturber == "transfer" else "pgd and whitebox"
                groups[f"{kind}, ε = {row['eps']}"].add(folder / row["attacked"])
    return groups


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("calibration")
    parser.add_argument("photographs")
    parser.add_argument("other")
    parser.add_argument("studies", nargs="*", type=Path)
    parser.add_argument("--limit", type=int, help="images in each group")
    parser.add_argument("--context", default="coco")
    parser.add_argument(
        "--clean-only", action="store_true", help="leave out JPEG, noise and resizing"
    )
    options = parser.parse_args()

    guarded = trompe.Guarded(options.detector, options.calibration, context=options.context)
    detector, guard, whole = guarded.detector, guarded.defence, guarded.defence.calibration
    own, other = (list_images([folder])[1::2] for folder in (options.photographs, options.other))
    groups = {name: (own, change) for name, change in HARMLESS.items()}
    groups["clean, of the other dataset"] = other, HARMLESS["clean"]
    if options.clean_only:
        groups = {name: group for name, group in groups.items() if name.startswith("clean")}
    for name, paths in sorted(attacked_images(options.studies, detector).items()):
        groups[name] = sorted(paths), HARMLESS["clean"]

    without = (f"without {name}" for name in whole.signals)
    print("images | flagged", *without, sep=" | ")
    inference, overhead = [], []
    for name, (paths, change) in groups.items():
        values = []
        for path in paths[: options.limit]:
            image, start = change(trompe.load_image(path)), time.perf_counter()
            scene, detected = detector.detect(image), time.perf_counter()
            values.append([signal.value for signal in guard.signals(scene, image)])
            inference.append(detected - start)
            overhead.append(time.perf_counter() - detected)
        flagged = np.array([whole.assess(np.array(row)).flagged for row in values])
        cells = [Rate.of(flagged)]
        for left_out in range(len(whole.signals)):
            rest = replace(
                whole, signals=whole.signals[1:], values=np.delete(whole.values, left_out, 1)
            )
            flagged = np.array([rest.assess(np.delete(row, left_out)).flagged for row in values])
            cells.append(f"{flagged.mean():.0%}")
        print(name, *cells, sep=" | ", flush=True)
    for name, times in (("inference", inference), ("guard, on top", overhead)):
        low, middle, high = statistics.quantiles(times, n=4)
        print(f"{name}: {middle:.3f} s (quartiles {low:.3f} to {high:.3f}, n={len(times)})")


if __name__ == "__main__":
    main()
