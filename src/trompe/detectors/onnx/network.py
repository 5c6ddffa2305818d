"""An ONNX export as a surrogate."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from onnx import ModelProto
from torch import Tensor, fx

from trompe.detectors.classes import checked_classes
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network, ProbabilityCandidates
from trompe.detectors.onnx import heads
from trompe.detectors.onnx.conversion import converted
from trompe.detectors.onnx.export import Export, detection_rows
from trompe.detectors.onnx.graph import repaired, with_free_batch
from trompe.detectors.onnx.rewriting import last_convolutions
from trompe.errors import TrompeError


class OnnxNetwork(Network):
    """With `free_batch`, a file of a fixed batch size takes any, if its graph allows it."""

    model: fx.GraphModule

    def __init__(
        self,
        export: Export,
        classes: Sequence[str],
        hardware: Hardware,
        free_batch: bool,
        frozen: bool = True,
    ) -> None:
        self.export, self.hardware, self.family = export, hardware, export.family
        self.decode = heads.end_to_end if export.gives_detections else self.family.decode
        self.fill = (float(self.family.fill),) * 3
        self.interpolation = self.family.interpolation
        self.takes_any_size = export.height is None
        self.one_label_a_box = not self.family.multi_label
        self.nms, self.batch = self.family.nms, export.batch
        graph = repaired(export.path, folded=frozen)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            self.model = converted(graph)
            self._check_against_file(classes)
            if free_batch and self.batch and not export.lacks_batch_axis:
                self._free_batch(graph, self.batch)
        if frozen:
            self._tune()
        else:
            self.model.to(hardware.device)

    def _tune(self) -> None:
        """In float32 if a layer that we do not swap refuses bfloat16."""
        plain, last = self.model, last_convolutions(self.model)
        if self.hardware.dtype != torch.float32:
            self.model = copy.deepcopy(plain)
            freeze(self.model, self.hardware, last)
            with suppress(RuntimeError), torch.no_grad():
                self(torch.from_numpy(self.export.test_canvas()).to(self.hardware.device))
                return
        self.model, self.hardware = plain, Hardware(self.hardware.device)
        freeze(plain, self.hardware, last)

    def _check_against_file(self, classes: Sequence[str]) -> None:
        canvas = self.export.test_canvas()
        (ours,) = self(torch.from_numpy(canvas))
        checked_classes(list(classes), ours.logits.shape[1], "it")
        outputs = self.export(self.family.pixels(canvas))
        if self.export.gives_detections:
            agrees: Any = abs(float(ours.logits.max()) - detection_rows(outputs)[:, 4].max()) < 0.05
        else:
            # By shares, and the boxes too, since on such a canvas nearly every score is near zero.
            boxes, chances, _ = self.decode([*map(torch.from_numpy, outputs)], self.export.canvas)
            sides = (boxes[0, :, 2:] - boxes[0, :, :2]).abs().amax(1) + 8
            drift = (ours.boxes - boxes[0]).abs().amax(1) / sides
            agrees = (ours.logits - chances[0]).norm() <= 0.03 * chances.norm() + 1e-3
            agrees &= drift.nanquantile(0.9) < 0.03
        if not agrees:
            raise TrompeError("onnx2torch's conversion of it gives other answers than the file")

    def _free_batch(self, graph: ModelProto, batch: int) -> None:
        canvases = torch.from_numpy(self.export.test_canvas(batch + 1))
        expected = self(canvases)
        with suppress(Exception):  # whatever goes wrong, the fixed graph still serves
            freed = converted(with_free_batch(graph, batch))
            for one, other in zip(self._run(freed, canvases), expected, strict=True):
                torch.testing.assert_close(one.logits, other.logits, atol=1e-3, rtol=0)
                torch.testing.assert_close(one.boxes, other.boxes, atol=0.1, rtol=1e-3)
            self.model, self.batch = freed, None

    def frame(self, height: int, width: int) -> Frame:
        return self.export.frame(height, width)

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        batch = self.batch or len(canvases)
        found: list[Candidates] = []
        for group in canvases.split(batch) if len(canvases) > batch else [canvases]:
            filled = group if len(group) == batch else group.repeat(batch, 1, 1, 1)[:batch]
            found += self._run(self.model, filled)[: len(group)]
        return found

    def _run(self, model: fx.GraphModule, canvases: Tensor) -> list[Candidates]:
        with warnings.catch_warnings(action="ignore"):  # onnx2torch's way of slicing
            outputs = model(self.family.pixels(canvases))
        outputs = [one.float() for one in ([outputs] if isinstance(outputs, Tensor) else outputs)]
        if self.export.lacks_batch_axis:
            outputs = [one[None] for one in outputs]
        boxes, chances, objectness = self.decode(outputs, (canvases.shape[2], canvases.shape[3]))
        objects = [None] * len(boxes) if objectness is None else _each(objectness)
        return [
            ProbabilityCandidates(own_boxes, own_chances, self.export.gives_detections, own)
            for own_boxes, own_chances, own in zip(
                _each(boxes), _each(chances), objects, strict=True
            )
        ]


def _each(batch: Tensor) -> Sequence[Tensor]:
    """Indexing would fill a tensor with zeros for each one's gradient."""
    return [batch.squeeze(0)] if len(batch) == 1 else batch.unbind()
