"""A model's differentiable copy, and everything that it might report before thresholds and NMS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trompe.detectors.frame import Frame
from trompe.detectors.hardware import Hardware
from trompe.errors import TrompeError

Targets = tuple[Tensor, Tensor]  # boxes [N,4] in canvas pixels, and classes [N]
_TINY = 1e-30
_ALMOST_ONE = 1 - 1e-7


@dataclass(frozen=True)
class Candidates:
    """`boxes` [N,4] are corners, and `logits` [N,C] are such that a sigmoid gives the score.

    `one_to_one` marks a network that reports each object once by itself, with no NMS.
    """

    boxes: Tensor
    logits: Tensor
    one_to_one: bool = False

    def log_odds(self, rows: Tensor) -> Tensor:
        return self.logits[rows]

    def best_scores(self) -> Tensor:
        return self.logits.detach().amax(1).sigmoid()


@dataclass(frozen=True)
class ProbabilityCandidates(Candidates):
    """For exports, which end in a sigmoid: `logits` holds chances, and a score is one of them
    times `objectness`. Log-odds are then taken only of the few rows that a loss looks at.
    """

    objectness: Tensor | None = None

    def log_odds(self, rows: Tensor) -> Tensor:
        log_scores = (self.logits.index_select(0, rows) + _TINY).log()
        if self.objectness is not None:
            log_scores = log_scores + (self.objectness[rows, None] + _TINY).log()
        return log_scores - torch.log1p(-log_scores.exp() * _ALMOST_ONE)

    def best_scores(self) -> Tensor:
        best = self.logits.detach().amax(1)
        return best if self.objectness is None else best * self.objectness.detach()


class Network:
    """A family's private copy of its model. Canvases are [B,3,H,W], RGB, 0 to 255."""

    hardware: Hardware
    model: Any
    fill: tuple[float, float, float] = (0.0, 0.0, 0.0)
    interpolation = "bilinear"
    antialias = False
    has_attention = False
    resizes_in_8_bits = True
    takes_any_size = False
    one_label_a_box = False  # only its best label, where others too may pass the threshold
    proposes_boxes = False  # so its candidates come in no fixed order
    nms = 0.5  # the overlap from which two boxes of one label are reported as one

    def frame(self, height: int, width: int) -> Frame:
        raise NotImplementedError

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        """Candidates for each canvas, in its pixels."""
        raise NotImplementedError

    def training_loss(self, canvas: Tensor, targets: Targets) -> Tensor:
        raise TrompeError("it has no training loss; leave out --loss native")


class Trainee(NamedTuple):
    """A network with its own layers, the weights that may change, and how to write them in the
    format that the model came in.
    """

    network: Network
    weights: dict[str, nn.Parameter]
    save: Callable[[Path], object]

    @classmethod
    def of(cls, network: Network, save: Callable[[Path], object]) -> "Trainee":
        return cls(network, dict(network.model.named_parameters()), save)


def softmax_log_odds(logits: Tensor) -> Tensor:
    """log(p / (1 − p)) of a softmax over the last axis, exact even where p rounds to 1."""
    leading = torch.zeros_like(logits, dtype=torch.bool)
    leading.scatter_(-1, logits.argmax(-1, keepdim=True), True)
    log_chances = logits.log_softmax(-1)
    behind = log_chances.masked_fill(leading, -1e9)
    log_rest = torch.where(leading, behind.logsumexp(-1, keepdim=True), torch.log1p(-behind.exp()))
    return log_chances - log_rest
