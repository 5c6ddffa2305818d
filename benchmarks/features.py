"""Each feature through the command and through Python, beside an earlier version's command.

python benchmarks/features.py DETECTOR PHOTOGRAPHS ANNOTATIONS [--earlier SRC] [--only NAME ...]

Both doors are timed from the start of a process to its end. The work needed is the same Python
call made again, with everything imported and the detector loaded.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trompe

AUDIT = Path(__file__).parents[1] / "tests/formats/audit-1"
CUP = {"label": "cup", "box": [0, 0, 40, 40]}
# How many photographs, scenes, cases or steps make a small and a large input.
SIZES = {
    "compare": [1],
    "check": [1, 200],
    "check scene": [1, 200],
    "plan": [1],
    "detect": [1],
    "attack": [1, 8],
    "untargeted": [1],
    "transfer": [1],
    "queries": [1],
    "report": [1, 8],
    "calibrate": [20, 80],
    "check guard": [1, 40],
    "context": [1],
    "pspm": [4],
    "study": [2, 16],
    "audit": [1],
    "harden": [10],
}


def doors(feature, size, given, out):
    """The command's words, and the same as a function of the detector."""
    paths = sorted(Path(given.photographs).iterdir())[1::2]
    some, named = paths[:size], ["--detector", given.detector]
    ready, scenes = Path(given.folder) / f"ready-{size}", [Path(given.folder) / "scene.json"] * size
    calibration, relabel = Path(given.folder) / "guard.cal", trompe.Request("random", "largest")
    measuring = ["--eps", 2, "--steps", 5, "--attacks", size, "--out", out]
    asking = ["--target", "random", "--object", "largest"]

    def attacking(words, request, **settings):
        options = [part for key, value in settings.items() for part in (f"--{key}", value)]
        return (
            ["attack", *some, "--surrogate", given.detector, *words, *options, "--out", out],
            lambda detector: trompe.attack(some, request, detector, **settings),
        )

    if feature in ("check", "check scene"):
        defence = "scene" if "scene" in feature else "clique"
        scenes = [scenes[0].with_stem(f"scene-{number}") for number in range(size)]
        return ["check", *scenes, "--defence", defence], lambda _: [
            trompe.check_scene(trompe.load_scene(one), defence=defence) for one in scenes
        ]
    study = {"images": given.photographs, "cases": size, "surrogates": [given.detector], "eps": [8]}
    Path(f"{out}.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in study.items())
        + 'requests = [{ target = "random", object = "largest" }]\n'
        + 'methods = [{ planner = "zqa", perturber = "pgd", steps = 10 }]'
    )
    return {
        "compare": (["compare", AUDIT, AUDIT], lambda _: trompe.compare(AUDIT, AUDIT)),
        "plan": (
            ["plan", scenes[0], "--target", "zebra", "--object", "0"],
            lambda _: trompe.plan_scene(trompe.load_scene(scenes[0]), trompe.Request("zebra", 0)),
        ),
        "detect": (["detect", *some, *named], lambda detector: detector(some[0])),
        "attack": attacking(asking, relabel, perturber="pgd", steps=20),
        "untargeted": attacking(["--untargeted"], trompe.Request(untargeted=True), steps=20),
        "transfer": attacking(asking, relabel, perturber="transfer", steps=20),
        "queries": attacking(
            ["--hide", "all"], trompe.Request(hide="all"), perturber="noise", queries=100
        ),
        "report": (["report", ready], lambda _: _page(ready)),
        "calibrate": (
            ["calibrate", *some, *named, "--out", out],
            lambda detector: trompe.calibrate(some, detector),
        ),
        "check guard": (
            ["check", *some, *named, "--defence", "guard", "--calibration", calibration],
            lambda detector: trompe.Guarded(detector, calibration)(some),
        ),
        "context": (
            ["context", "build", given.annotations, "--out", out],
            lambda _: trompe.build_context(trompe.load_dataset(given.annotations), name="timed"),
        ),
        "pspm": (
            ["pspm", "build", *paths[:12], "--surrogate", given.detector, *measuring],
            lambda detector: trompe.build_pspm(paths[:12], detector, 2, out, steps=5, attacks=size),
        ),
        "study": (
            ["study", f"{out}.toml", "--out", out],
            lambda _: trompe.study(f"{out}.toml", out),
        ),
        "audit": (
            ["audit", given.photographs, *named, "--cases", size, "--out", out],
            lambda detector: trompe.audit(given.photographs, detector, out, cases=size),
        ),
        "harden": (
            ["harden", given.photographs, *named, "--steps", size, "--out", f"{out}.onnx"],
            lambda detector: trompe.harden(given.photographs, detector, f"{out}.onnx", steps=size),
        ),
    }[feature]


def _page(folder):
    from trompe.report.attacks import write_attack_page

    write_attack_page(folder, [])


def in_python(given):
    """Prints the seconds of the second call."""
    feature, size = given.inside
    words, call = doors(feature, int(size), given, Path(given.folder) / f"{os.getpid()}-first")
    detector = trompe.load_detector(given.detector) if given.detector in words else None
    call(detector)
    _, call = doors(feature, int(size), given, Path(given.folder) / f"{os.getpid()}-again")
    start = time.perf_counter()
    call(detector)
    print(time.perf_counter() - start)


def timed(words, source=None):
    """Seconds, or None if it was refused; and what it printed."""
    variables = os.environ | ({"PYTHONPATH": source} if source else {})
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], env=variables, capture_output=True)
    assert done.returncode < 2 or source, done.stderr
    return time.perf_counter() - start if done.returncode < 2 else None, done.stdout


def prepare(feature, size, given, source):
    """What the feature reads, made by the version that will read it."""
    folder = Path(given.folder)
    scene = json.dumps({"width": 99, "height": 99, "objects": [CUP] * 3})
    for name in ("scene", *(f"scene-{number}" for number in range(size))):
        (folder / f"{name}.json").write_text(scene)
    if feature == "report":
        words, _ = doors("attack", size, given, folder / f"ready-{size}")
        timed(["-m", "trompe", *words, "--steps", 1], source)
    if feature == "check guard":
        timed(["-m", "trompe", *doors("calibrate", 20, given, folder / "guard.cal")[0]], source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "photographs", "annotations", "--earlier"):
        parser.add_argument(name)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        return in_python(given)

    print("| Feature | Size | Work | Python | Command | Earlier |\n|---|---|---|---|---|---|")
    gaps, inputs = {}, [given.detector, given.photographs, given.annotations]
    for feature, size in ((one, size) for one in given.only for size in SIZES[one]):
        seconds = []
        for source in [None, *filter(None, [given.earlier])]:
            with tempfile.TemporaryDirectory() as given.folder:
                prepare(feature, size, given, source)
                if not source:
                    inside = ["--inside", feature, size, "--folder", given.folder]
                    both, printed = timed([__file__, *inputs, *inside])
                    seconds += [work := float(printed.split()[-1]), both - work]
                words, _ = doors(feature, size, given, Path(given.folder) / "out")
                seconds.append(timed(["-m", "trompe", *words], source)[0])
        gaps[feature, size] = max(seconds[1:3]) - work
        cells = ("–" if one is None else f"{one:.2f}" for one in seconds)
        print("|", " | ".join([feature, str(size), *cells]), "|", flush=True)
    feature, size = max(gaps, key=gaps.get)
    return print(f"The worst gap is {gaps[feature, size]:.1f} s: {feature}, of size {size}.")


if __name__ == "__main__":
    main()
