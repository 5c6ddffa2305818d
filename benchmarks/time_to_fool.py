"""Seconds for each fooled image on DETR at ε = 10, beside ZQA's 50 steps of ART's PGD.

python benchmarks/time_to_fool.py val2017 [--cases 10] [--planners joint zqa] [--whole false true]

Ours is whitebox, with the time of failed cases counted too. ART is counted as always
succeeding. Its steps all cost the same, so on a CPU it takes two an image and is charged for 50.
"""

import argparse
import time
from itertools import islice, product

import numpy as np
import torch
from art_peer import MODEL, DetrForArt, art_steps

import trompe
from trompe.detectors.hardware import has_bfloat16
from trompe.detectors.surrogate import Surrogate
from trompe.values.images import list_images, resized

ZQA_STEPS = 50
REQUEST = trompe.Request("random", "random")


def art_seconds(model, image, plan, detector):
    frame = Surrogate.of(detector).network.frame(*image.shape[:2])
    aim = plan.moved(frame.to_canvas)
    steps = ZQA_STEPS if next(model.parameters()).is_cuda else 2
    run = art_steps(model, resized(image, *frame.size[::-1]), aim, detector.classes, steps)
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * ZQA_STEPS / steps


def gain(peer, seconds, fooled):
    return peer.mean(-1) / (seconds.sum(-1) / fooled.sum(-1).clip(1e-9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", help="the odd positions are used")
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--planners", nargs="+", default=["joint"])
    parser.add_argument("--whole", nargs="+", default=["false"], help="whitebox's option")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model", default=MODEL, help="or a folder with DETR in it")
    options = parser.parse_args()

    precisions = ["float32", "bfloat16"][: 1 + has_bfloat16(torch.device(options.device))]
    detectors = {
        p: trompe.load_detector(f"hf:{options.model}", device=options.device, precision=p)
        for p in precisions
    }
    first, model = detectors["float32"], DetrForArt(options.model).to(options.device)
    images = map(trompe.load_image, list_images([options.photographs])[1::2])
    eligible = (image for image in images if 2 <= len(first(image).objects) <= 6)
    peer, own = [], {way: [] for way in product(precisions, options.planners, options.whole)}
    for image in islice(eligible, options.cases):
        for (precision, planner, whole), rows in own.items():
            result = trompe.attack(
                image, REQUEST, detectors[precision], planner=planner, eps=10, whole=whole
            )
            rows.append((result.seconds, result.fooled, result.steps))
        if not peer:
            art_seconds(model, image, result.plan, first)  # to warm up
        peer.append(art_seconds(model, image, result.plan, first))
        print(f"ART {peer[-1]:.1f} s", *(f"{way} {own[way][-1]}" for way in own), flush=True)

    peer = np.array(peer)
    draws = np.random.default_rng(0).integers(len(peer), size=(10_000, len(peer)))
    print(f"{torch.get_num_threads()} threads; ART: {peer.mean():.1f} s an image")
    for way, rows in own.items():
        seconds, fooled, steps = np.array(rows).T
        low, high = np.quantile(gain(peer[draws], seconds[draws], fooled[draws]), [0.025, 0.975])
        print(
            f"{way}: fooled {fooled.sum():.0f} of {len(peer)} in a mean {steps.mean():.1f} "
            f"steps, {seconds.sum() / fooled.sum():.2f} s each, "
            f"{gain(peer, seconds, fooled):.1f}× fewer ({low:.1f} to {high:.1f})"
        )


if __name__ == "__main__":
    main()
