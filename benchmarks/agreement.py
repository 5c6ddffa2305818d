"""How closely four trained detectors follow their own repositories, and their two paths agree.

Usage: python benchmarks/agreement.py DATA [N]
DATA holds coco/val2017 and detectors/. The first N photographs at odd positions are used.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from export_steps import FILES

import trompe
from trompe.storage.hub import load_pretrained
from trompe.studies.doctor import disagreement
from trompe.values.images import Image, list_images

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from detectors import references

from trompe.detectors.surrogate import Surrogate

DETR = "facebook/detr-resnet-50"
Reference = Callable[[Image], Any]


def with_references(data: Path) -> Iterator[tuple[str, Reference]]:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    for family, name in FILES.items():
        path = data / "detectors" / name
        yield f"{family}:{path}", partial(getattr(references, family), path)
    parts = (load_pretrained(k, DETR) for k in (AutoModelForObjectDetection, AutoImageProcessor))
    yield f"hf:{DETR}", partial(references.transformers, *parts, threshold=0.7)


def compare(name: str, reference: Reference, images: list[Image]) -> None:
    detector = trompe.load_detector(name, precision="float32")
    scenes = [detector(image) for image in images]
    box_gaps, score_gaps = [], []
    for image, scene in zip(images, scenes, strict=True):
        boxes, scores = references.gaps(scene, reference(image))
        box_gaps += boxes
        score_gaps += scores
    ours = sum(len(scene.objects) for scene in scenes)
    print(f"{name.partition(':')[0]}: {ours} objects, and {len(box_gaps)} by its reference")
    print(
        f"  victim    largest gaps {max(box_gaps, default=0):.3f} pixels, "
        f"{max(score_gaps, default=0):.5f} in score"
    )
    for precision in ("float32", "bfloat16"):
        surrogate = Surrogate.of(trompe.load_detector(name, precision=precision))
        pairs = zip(images, scenes, strict=True)
        gaps = np.array([gap for pair in pairs for gap in disagreement(surrogate, *pair)] or [0])
        print(
            f"  {precision:<9} gap in score: median {np.median(gaps):.4f}, "
            f"largest {gaps.max():.4f}, over 0.1 on {(gaps > 0.1).sum()}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=50)
    arguments = parser.parse_args()
    paths = sorted(list_images([arguments.data / "coco" / "val2017"]))[1::2][: arguments.count]
    images = [trompe.load_image(path) for path in paths]
    for name, reference in with_references(arguments.data):
        compare(name, reference, images)


if __name__ == "__main__":
    main()
