"""For each export: a step of pgd beside its inference, and whitebox's fooled images a second.

python benchmarks/export_steps.py DATA [--device D] [--cases N]

For an earlier version's figures, run it with that version's source as PYTHONPATH.
"""

import argparse
import statistics
import time
from pathlib import Path

import trompe

FILES = {"yolox": "yolox_nano.onnx", "nanodet": "nanodet_m.onnx", "yolov5": "yolov5n.onnx"}
REQUEST, STEPS = trompe.Request("random", "largest"), 10


def spread(seconds):
    low, middle, high = (1000 * one for one in statistics.quantiles(seconds))
    return f"{middle:.0f} ms ({low:.0f} to {high:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--cases", type=int, default=0, help="to fool, in one call")
    given = parser.parse_args()

    for family, file in FILES.items():
        name = f"{family}:{given.data / 'detectors' / file}"
        detector = trompe.load_detector(name, device=given.device)
        paths = sorted((given.data / "coco/val2017").iterdir())[1::2]
        images = map(trompe.load_image, paths[: max(2 * given.cases, 12)])
        images = [image for image in images if detector(image).objects]
        steps, inferences = [], []
        for image in images[:8]:
            settings = {"planner": "single", "perturber": "pgd", "steps": STEPS}
            steps.append(trompe.attack(image, REQUEST, detector, **settings).seconds / STEPS)
            start = time.perf_counter()
            detector(image)
            inferences.append(time.perf_counter() - start)
        print(f"{family}: a step {spread(steps[1:])}, inference {spread(inferences[1:])}")
        if given.cases:
            start = time.perf_counter()
            fooled = [r.fooled for r in trompe.attack(images[: given.cases], REQUEST, detector)]
            rate = sum(fooled) / (time.perf_counter() - start)
            print(f"  fooled {sum(fooled)} of {len(fooled)}, {rate:.2f} a second", flush=True)


if __name__ == "__main__":
    main()
