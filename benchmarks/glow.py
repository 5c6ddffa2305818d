"""Time the glow planner beside a plain loop over every layout, and check that they agree.

trompe context build instances_train2017.json --out coco.ctx
python benchmarks/glow.py coco.ctx instances_val2017.json
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from trompe.context import load_context
from trompe.datasets import load_dataset
from trompe.planners import load_planner, make_plan, start_plan
from trompe.planners.resolve import resolve_request
from trompe.storage.digests import generator
from trompe.values.request import Request

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planners.plain_glow import agrees, plain_glow

# name → the fewest and most objects in a scene, and the target
GROUPS = {"small": (2, 6, "random"), "crowded": (15, 100, "random"), "person": (2, 6, "person")}


def cases(dataset, context, group, number, fewest, most, target):
    """Annotated scenes, with R1, R2 and R3 requests in turn."""
    requests = [Request(target, "random"), Request(target), Request(target, count=2)]
    rng = generator(0, group)
    scenes = (dataset.scene(at) for at in rng.permutation(len(dataset)))
    fitting = (scene for scene in scenes if fewest <= len(scene.objects) <= most)
    for at, scene in zip(range(number), fitting, strict=False):
        yield scene, resolve_request(scene, requests[at % 3], context, rng)


def seconds_for(scene, request, context):
    """Pruned, and plain."""
    planner, rng = load_planner("glow"), generator(0)
    began = time.perf_counter()
    plan = make_plan(scene, request, context, planner, rng)
    between = time.perf_counter()
    expected = plain_glow(start_plan(scene, request, context), context.layouts)
    ended = time.perf_counter()
    if not agrees(plan, expected):
        sys.exit(f"they disagree on {request} in {scene}: {plan.measures} against {expected}")
    return between - began, ended - between


def quartiles(values):
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:,.1f} ({low:,.1f}–{high:,.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("context", help="a context with layouts")
    parser.add_argument("annotations", help="other annotations, whose scenes are planned")
    for group, default in zip(GROUPS, (150, 30, 20), strict=True):
        parser.add_argument(f"--{group}", type=int, default=default, help="number of requests")
    options = parser.parse_args()
    context, dataset = load_context(options.context), load_dataset(options.annotations)
    seconds_for(
        *next(cases(dataset, context, "small", 1, *GROUPS["small"])), context
    )  # imports and caches

    print(f"{len(context.layouts):,} layouts; medians, with quartiles\n")
    print(
        "| scenes | requests | glow, ms | plain loop, ms | times as fast |\n|---|---|---|---|---|"
    )
    for group in GROUPS:
        chosen = cases(dataset, context, group, getattr(options, group), *GROUPS[group])
        if times := [seconds_for(*case, context) for case in chosen]:
            pruned, plain = np.transpose(times) * 1000
            figures = " | ".join(map(quartiles, (pruned, plain, plain / pruned)))
            print(f"| {group} | {len(times)} | {figures} |", flush=True)
    print("\nThe image, score and labels were equal on every request.")


if __name__ == "__main__":
    main()
