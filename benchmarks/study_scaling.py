"""Whether a study's time per case and peak memory stay flat as it grows, and its own overhead.

python benchmarks/study_scaling.py val2017 yolox:yolox_nano.onnx --cases 100 1000

Each study runs in a process of its own. Overhead is all that is not detecting, planning,
perturbing or checking: decoding and encoding images, which any attack must do; the report; and
the rest, which is the runner's bookkeeping. Importing and loading the models are in no figure.
Times are CPU seconds, so that other work on the machine does not count, but for the last column.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

STUDY = """
images = {images}
surrogates = [{detector}]
context = {context}
cases = {cases}
eps = 10
requests = [{{ target = "random", object = "random" }}]
methods = [{{ planner = "zqa", perturber = "pgd", steps = {steps} }}]
"""
ROW = (
    "| {cases} | {each:.3f} | {peak:.0f} | {overhead:.1%} | {images:.1%} | {report:.1%} "
    "| {rest:.1%} | {wall:.3f} |"
)


def time_calls(owner, method, kind, seconds, running):
    """Adds the method's time to `seconds[kind]`, unless it is called from another such."""
    original = getattr(owner, method)

    def timed(*arguments, **options):
        running.append(time.process_time())
        try:
            return original(*arguments, **options)
        finally:
            began = running.pop()
            if not running:
                seconds[kind] += time.process_time() - began

    setattr(owner, method, timed)


def measure(text):
    from trompe.defences.defence import Defence
    from trompe.detectors.base import Detector
    from trompe.engine import store
    from trompe.engine.attacker import Attacker
    from trompe.progress import Progress
    from trompe.report.study import write_study_report
    from trompe.studies import cases, run
    from trompe.studies.config import read_study
    from trompe.studies.folder import Folder
    from trompe.studies.results import Results
    from trompe.studies.study import Study
    from trompe.values import images
    from trompe.values.parts import Part

    with tempfile.TemporaryDirectory() as temporary:
        path, folder = Path(temporary, "study.toml"), Folder(Path(temporary, "out"))
        path.write_text(text, encoding="utf-8")
        study = Study(read_study(path), Path())
        seconds, running = Counter(), []
        work = (Detector, "detect"), (Attacker, "plan"), (Attacker, "perturb")
        for owner, method in (*work, (Defence, "__call__")):
            time_calls(owner, method, "work", seconds, running)
        for owner, function in (
            (cases, "load_image"),
            (store, "load_image"),
            (images, "encode_png"),
        ):
            time_calls(owner, function, "images", seconds, running)
        began, wall = time.process_time(), time.perf_counter()
        with folder.opened():
            run.work(study, folder, run.prepare(study, folder, Part(), Progress())[0], Progress())
            ran = time.process_time()
            write_study_report(results := Results.read(folder))
        total = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "cases": len(results.cases),
        "each": total / len(results.cases),
        "peak": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
        "overhead": 1 - seconds["work"] / total,
        "images": seconds["images"] / total,
        "rest": (ran - began - seconds.total()) / total,
        "report": (began + total - ran) / total,
        "wall": (time.perf_counter() - wall) / len(results.cases),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", help="a folder; its images are used again if they are too few")
    parser.add_argument("detector")
    parser.add_argument("--cases", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--context", default="coco")
    options = parser.parse_args()
    quoted = {key: json.dumps(value) for key, value in vars(options).items()}
    print("| cases | CPU s a case | peak, MB | overhead | images | report | rest | wall s |")
    print("|---|---|---|---|---|---|---|---|")
    runs = []
    for cases in options.cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            runs.append(pool.submit(measure, STUDY.format(**quoted | {"cases": cases})).result())
        print(ROW.format(**runs[-1]), flush=True)
    time_change, memory_change = (runs[-1][key] / runs[0][key] - 1 for key in ("each", "peak"))
    print(
        f"\nTime per case changed by {time_change:+.1%}, and peak memory by {memory_change:+.1%}."
    )


if __name__ == "__main__":
    main()
