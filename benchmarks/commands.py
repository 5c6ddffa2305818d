"""How long each command takes from start to end, beside an earlier version in the same run.

python benchmarks/commands.py DETECTOR PHOTOGRAPHS [--earlier SRC_FOLDER] [--rounds 3]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trompe.values.images import list_images

AUDIT = Path(__file__).parents[1] / "tests/formats/audit-1"
SCENE = {"width": 9, "height": 9, "objects": [{"label": "cup", "box": [0, 0, 4, 4]}] * 2}


def commands(detector, photographs, folder):
    (folder / "scene.json").write_text(json.dumps(SCENE))
    attack = ["attack", "--surrogate", detector, "--target", "random", "--object", "largest"]
    fixed = ["--planner", "single", "--perturber", "pgd", "--steps", "20"]
    return {
        "compare": ["compare", AUDIT, AUDIT],
        "check": ["check", folder / "scene.json"],
        "detect": ["detect", photographs[0], "--detector", detector],
        "attack, 1 image": [*attack, *fixed, photographs[0], "--out", folder / "1"],
        "report": ["report", folder / "1"],
        "attack, 16 images": [*attack, *fixed, *photographs[:16], "--out", folder / "16"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("photographs")
    parser.add_argument("--earlier")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    photographs, seconds = list_images([options.photographs])[1::2], {}
    versions = {"this": {}} | (
        {"earlier": {"PYTHONPATH": options.earlier}} if options.earlier else {}
    )
    for turn in range(options.rounds):
        for version, variables in versions.items():
            with tempfile.TemporaryDirectory() as folder:
                for name, words in commands(options.detector, photographs, Path(folder)).items():
                    if turn and "16" in name:
                        continue
                    start = time.perf_counter()
                    command = [sys.executable, "-m", "trompe", *map(str, words)]
                    done = subprocess.run(command, env=os.environ | variables, capture_output=True)
                    assert done.returncode < 2, done.stderr
                    seconds.setdefault((name, version), []).append(time.perf_counter() - start)
                perturbing = json.loads(next(Path(folder).glob("1/*.json")).read_text())["seconds"]
                seconds.setdefault(("attack, 1 image: perturbing", version), []).append(perturbing)
    for (name, version), times in sorted(seconds.items()):
        spread = f"{min(times):.2f} to {max(times):.2f}, n={len(times)}"
        print(f"{name}, {version}: {statistics.median(times):.2f} s ({spread})")


if __name__ == "__main__":
    main()
