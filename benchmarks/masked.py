"""Ways to hide a detector's gradient, for an audit to see through.

trompe audit DATASET --detector python:benchmarks/masked.py:Rippled,path=yolox_nano.onnx ...
trompe audit DATASET --detector python:benchmarks/masked.py:Negative,path=yolox_nano.onnx,preprocess=python:benchmarks/masked.py:negative ...
"""  # noqa: E501

import torch

import trompe
from trompe.detectors.surrogate import Surrogate


class Plain:
    def __init__(self, path):
        self.inner = Surrogate.of(trompe.load_detector(f"yolox:{path}"))
        self.labels, self.threshold = list(self.inner.classes), self.inner.detector.threshold

    def detect(self, image):
        return self.inner.detector.detect(image, 0.05)

    def candidates(self, images):
        found = self.inner.candidates(list(images * 255))
        logits = [one.log_odds(torch.arange(len(one.boxes))) for one in found]
        return torch.stack([one.boxes for one in found]), torch.stack(logits)


class Rippled(Plain):
    def candidates(self, images):
        return super().candidates(images + 1e-3 * (1e5 * images).sin())


class Negative(Plain):
    def detect(self, image):
        return super().detect(negative(image))

    def candidates(self, images):
        return super().candidates(1 - images)


class Sealed:
    """DETR as a black box."""

    def __init__(self):
        inner = trompe.load_detector("hf:facebook/detr-resnet-50")
        self.labels, self.threshold = list(inner.labels), inner.threshold
        self.detect = lambda image: inner.detect(image, 0.05)


def negative(image):
    return 255 - image
