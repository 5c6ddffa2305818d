"""Time and peak memory of building a context from COCO annotations, and the time to open it.

python benchmarks/context_build.py instances_train2017.json

The annotations are also rewritten with made-up masks and crowd regions, to the size of COCO's
official file, and built again. Each build runs in a process of its own.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from trompe.context import build_context, load_context, save_context
from trompe.datasets import load_dataset
from trompe.storage.files import read_json
from trompe.storage.limits import MAX_ANNOTATION_BYTES

CROWD_EVERY = 85  # the official file has about 10,000 crowd regions beside 850,000 boxes
BYTES_PER_POINT = 14  # "123.45,678.90,"


def write_with_masks(source, out, megabytes):
    content = read_json(source, MAX_ANNOTATION_BYTES)
    annotations = [a for a in content.pop("annotations") if not a.get("iscrowd")]
    rng = np.random.default_rng(0)
    last_id = max(annotation["id"] for annotation in annotations)

    def text(value):
        return json.dumps(value, separators=(",", ":"))

    def crowd(at):
        mask = {"counts": rng.integers(1, 500, 600).tolist(), "size": [480, 640]}
        return text({**annotations[at], "id": last_id + 1 + at, "iscrowd": 1, "segmentation": mask})

    with out.open("w") as stream:
        stream.write(text(content)[:-1] + ',"annotations":[')
        written = stream.tell()
        for at, annotation in enumerate(annotations):
            spare = (megabytes * 1e6 - written) / (len(annotations) - at) - len(text(annotation))
            x, y, width, height = annotation["bbox"]
            points = rng.random((max(int(spare / BYTES_PER_POINT), 3), 2)) * (width, height) + (
                x,
                y,
            )
            mask = [points.round(2).ravel().tolist()]
            written += stream.write("," * bool(at) + text({**annotation, "segmentation": mask}))
            if at % CROWD_EVERY == 0:
                written += stream.write("," + crowd(at))
        stream.write("]}")


def build(annotations, out):
    """Seconds to read, seconds to fit and save, and peak gigabytes."""
    began = time.perf_counter()
    dataset = load_dataset(annotations)
    read = time.perf_counter()
    save_context(build_context(dataset, name="coco", scene_model=False), out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
    return read - began, time.perf_counter() - read, peak


def open_context(path):
    began = time.perf_counter()
    context = load_context(path)
    return time.perf_counter() - began, context.digest


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--megabytes", type=float, default=450, help="size of the file with masks")
    options = parser.parse_args()
    print("| file | MB | read, s | fit and save, s | peak, GB | context, MB | open, s |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with_masks, out = Path(folder, "with_masks.json"), Path(folder, "coco.ctx")
        in_new_process(write_with_masks, options.annotations, with_masks, options.megabytes)
        digests = set()
        for path in (options.annotations, with_masks):
            reading, fitting, peak = in_new_process(build, path, out)
            opening, digest = in_new_process(open_context, out)
            digests.add(digest)
            print(
                f"| {path.name} | {path.stat().st_size / 1e6:.0f} | {reading:.1f} | {fitting:.1f} "
                f"| {peak:.2f} | {out.stat().st_size / 1e6:.1f} | {opening:.2f} |",
                flush=True,
            )
    if len(digests) > 1:
        sys.exit("masks and crowds changed the context")
    print("\nBoth files gave the same context.")


if __name__ == "__main__":
    main()
