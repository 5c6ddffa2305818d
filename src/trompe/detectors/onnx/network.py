"""An ONNX export as a surrogate."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from trompe.detectors.candidates import Candidates, ProbabilityCandidates
from trompe.detectors.frame import Frame
from trompe.detectors.onnx.conversion import converted, last_convolutions
from trompe.detectors.onnx.detector import OnnxDetector
from trompe.detectors.onnx.families import YOLO26
from trompe.detectors.onnx.graph import repaired
from trompe.detectors.surrogate import Network
from trompe.detectors.tuning import freeze
from trompe.errors import TrompeError, one_line

_EXPORT_HINT = "export it in float32, without NMS, at opset 17 or below"


class OnnxNetwork(Network):
    def __init__(self, detector: OnnxDetector) -> None:
        self.detector, self.hardware = detector, detector.hardware
        self.family = YOLO26 if detector.gives_detections else detector.family
        self.fill = (float(self.family.fill),) * 3
        self.takes_any_size = detector.session.height is None
        self.nms = detector.family.nms
        graph = repaired(detector.session.path)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                self.model = converted(graph)
                self._check_against_file()
        except Exception as error:
            raise TrompeError(f"{one_line(error)}; {_EXPORT_HINT}") from error
        freeze(self.model, self.hardware, exact=last_convolutions(self.model))

    def _check_against_file(self) -> None:
        pixels = self.family.normalised(self.detector.test_canvas())
        ours = self.family.decode(self._outputs(pixels), self.detector.canvas).chances.max()
        outputs = self.detector.session(pixels)
        if self.detector.gives_detections:
            theirs = outputs[0][..., 4].max()
        else:
            theirs = self.family.decode(outputs, self.detector.canvas).chances.max()
        if not abs(ours - theirs) < 0.05:
            raise TrompeError("its conversion to torch gives other scores than the file")

    def _outputs(self, pixels: Tensor) -> Sequence[Tensor]:
        outputs = self.model(pixels)
        return [outputs] if isinstance(outputs, Tensor) else outputs

    def frame(self, height: int, width: int) -> Frame:
        return self.detector.frame(height, width)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        pixels = self.family.normalised(canvases)
        batch = self.detector.session.batch or len(pixels)
        found: list[Candidates] = []
        for group in pixels.split(batch):
            filled = group if len(group) == batch else group[torch.arange(batch) % len(group)]
            with warnings.catch_warnings(action="ignore"):  # onnx2torch's way of slicing
                outputs = [output.float() for output in self._outputs(filled)]
            boxes, chances, objectness = self.family.decode(
                outputs, (pixels.shape[2], pixels.shape[3])
            )
            found += [
                ProbabilityCandidates(
                    boxes[index],
                    chances[index],
                    self.family is YOLO26,
                    None if objectness is None else objectness[index],
                )
                for index in range(len(group))
            ]
        return found
