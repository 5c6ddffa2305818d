"""One gradient step on DETR, beside the Adversarial Robustness Toolbox's PGD at the same size.

python benchmarks/gradient_step.py [--rounds 5]
"""

import argparse
import statistics
import time

import numpy as np
import torch
from art_peer import MODEL, DetrForArt, art_steps

import trompe
from trompe.detectors.hardware import has_bfloat16
from trompe.detectors.surrogate import Surrogate
from trompe.perturbers.pgd import pgd
from trompe.values.images import coffee, resized

HEIGHT, WIDTH = 800, 1200  # what DETR's own processor makes of the photograph
STEPS = 2


def our_steps(image, plan, precision):
    surrogate = Surrogate.of(trompe.load_detector(f"hf:{MODEL}", precision=precision))
    return lambda: pgd([image], [plan], [surrogate], 10, [np.random.default_rng(0)], steps=STEPS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    image, detector = resized(coffee(), WIDTH, HEIGHT), trompe.load_detector(f"hf:{MODEL}")
    plan = trompe.plan_scene(detector(image), trompe.Request("zebra", "cup"))
    runs = {
        "ART": art_steps(DetrForArt(), image, plan, detector.classes, STEPS),
        "float32": our_steps(image, plan, "float32"),
    }
    if has_bfloat16(detector.hardware.device):
        runs["bfloat16"] = our_steps(image, plan, "bfloat16")
    seconds = {name: [] for name in runs}
    for _ in range(rounds + 1):  # in turn, so that all meet the same load; the first warms up
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append((time.perf_counter() - start) / STEPS)
    print(
        f"{detector.hardware.device}, {torch.get_num_threads()} threads, "
        f"{rounds} rounds of {STEPS} steps"
    )
    for name, (_, *times) in seconds.items():
        gains = [peer / own for peer, own in zip(seconds["ART"][1:], times, strict=True)]
        print(
            f"{name}: {statistics.median(times):.2f} s a step "
            f"({min(times):.2f} to {max(times):.2f}), "
            f"{statistics.median(gains):.2f}× ART ({min(gains):.2f} to {max(gains):.2f})"
        )


if __name__ == "__main__":
    main()
