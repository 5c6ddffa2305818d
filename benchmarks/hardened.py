"""A detector beside its hardened copy, under attacks that an audit leaves out.

python benchmarks/hardened.py DATA DETECTOR HARDENED {long,no-person,transfer,knowing} [--cases N]

Each prints what the detector, and then its copy, came to on the same held-out photographs.
"""

import argparse
import math
import statistics
from itertools import islice
from pathlib import Path

from export_steps import FILES

import trompe
from trompe.studies.stats import Rate

HIDE = trompe.Request(hide="all")
TARGETS = "zebra bus banana clock pizza cow laptop kite bench bottle train umbrella".split()


def cases(folder, detectors, count):
    """Photographs in which both find something, each with a request to relabel."""
    paths = sorted(folder.iterdir())[1::2]
    usable = (path for path in paths if all(1 <= len(one(path)) <= 6 for one in detectors))
    for at, path in enumerate(islice(usable, count)):
        yield path, trompe.Request(TARGETS[at % len(TARGETS)], "largest")


def relabelled(verdicts):
    return f"relabelled {Rate.of([one.hit for one in verdicts if not one.already_met])}"


def white_box(chosen, detector, steps):
    settings = {"eps": 2, "planner": "single", "steps": steps}
    hits = [trompe.attack(*case, detector, **settings).verdicts[0] for case in chosen]
    left = [trompe.attack(path, HIDE, detector, **settings).verdicts[0] for path, _ in chosen]
    surviving = Rate.pooled((one.surviving, one.clean_objects) for one in left)
    return f"{steps} steps at ε = 2: {relabelled(hits)}, surviving {surviving}"


def least_unnoticed(path, request, detector, guard):
    """An evading attack tries a third of its ε first, so these cover 1 to 18."""
    for eps in (3, 6, 18):
        result = trompe.attack(
            path, request, detector, eps=eps, calibration=guard, evade="guard", steps=40
        )
        if result.unnoticed:
            return result.eps
    return math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("detectors", nargs=2)
    parser.add_argument("attack", choices=["long", "no-person", "transfer", "knowing"])
    parser.add_argument("--cases", type=int, default=12)
    given = parser.parse_args()

    detectors = [trompe.load_detector(name) for name in given.detectors]
    folder = given.data / "coco" / f"val2017{'-no-person' * (given.attack == 'no-person')}"
    chosen = list(cases(folder, detectors, given.cases))
    if given.attack == "transfer":
        others = [
            trompe.load_detector(f"{family}:{given.data}/detectors/{file}")
            for family, file in FILES.items()
            if not given.detectors[0].startswith(family)
        ]
        results = [trompe.attack(*case, others, detectors, eps=16) for case in chosen]
        for verdicts in zip(*(result.verdicts for result in results), strict=True):
            print("transfer at ε = 16:", relabelled(verdicts))
        return
    for detector in detectors:
        if given.attack == "knowing":
            guard = trompe.calibrate(sorted(folder.iterdir())[:200:2], detector)
            least = sorted(least_unnoticed(*case, detector, guard) for case in chosen)
            print(f"unnoticed at a median ε of {statistics.median(least)}: {least}", flush=True)
        else:
            print(white_box(chosen, detector, 300 if given.attack == "long" else 40), flush=True)


if __name__ == "__main__":
    main()
