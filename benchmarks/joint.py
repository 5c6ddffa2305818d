"""Time the joint planner on annotated scenes, with R1, R2 and R3 requests in turn.

python benchmarks/joint.py CONTEXT instances_val2017.json
"""

import sys
import time

from glow import cases, quartiles

import trompe

SIZES = {6: (6, 6), 50: (40, 60)}


def main():
    context, dataset = trompe.load_context(sys.argv[1]), trompe.load_dataset(sys.argv[2])
    for size, (fewest, most) in SIZES.items():
        times = []
        for scene, request in cases(dataset, context, str(size), 60, fewest, most, "random"):
            began = time.perf_counter()
            trompe.plan_scene(scene, request, context=context)
            times.append(1000 * (time.perf_counter() - began))
        print(f"{size} objects: {quartiles(times)} ms, at most {max(times):.0f} (n={len(times)})")


if __name__ == "__main__":
    main()
