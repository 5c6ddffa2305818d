"""How far a pupil's answer to an attacked picture is from its teacher's to the clean one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, softplus
from torchvision.ops import box_iou

from trompe.detectors.network import Candidates, Network
from trompe.perturbers.loss import matching

_ROWS = 400  # of the candidates that either finds likeliest
_SURE_OF_NOTHING = -3.0  # log-odds


class Paired(NamedTuple):
    """The same candidates by pupil and teacher: log-odds [N,C] and boxes [N,4]."""

    found: Tensor
    boxes: Tensor
    wanted: Tensor
    wanted_boxes: Tensor

    @classmethod
    def of(cls, answer: Candidates, lesson: Candidates, in_order: bool) -> "Paired":
        if in_order:
            scores = torch.maximum(answer.best_scores(), lesson.best_scores())
            rows = theirs = scores.topk(min(_ROWS, len(scores))).indices
        else:
            fits = box_iou(answer.boxes.detach(), lesson.boxes).nan_to_num()
            fits = fits * (1 + answer.best_scores()[:, None]) * (1 + lesson.best_scores())
            rows, theirs = matching(-fits)
        return cls(
            answer.log_odds(rows), answer.boxes[rows], lesson.log_odds(theirs), lesson.boxes[theirs]
        )

    def harm(self, threshold: float) -> Tensor:
        """What an attacker is after: objects lost, and labels where there are none."""
        lost = softplus(threshold + 1 - self.found) * (self.wanted > threshold)
        false = softplus(self.found - threshold) * (self.wanted < _SURE_OF_NOTHING)
        return lost.sum() + false.sum() / 2

    def distance(self, lift: Tensor) -> Tensor:
        """The scores' divergence, with the teacher's raised by `lift`, and the boxes' shifts."""
        chances = (self.wanted + lift).sigmoid()
        ours, least = (
            binary_cross_entropy_with_logits(log_odds, chances, reduction="sum")
            for log_odds in (self.found, self.wanted + lift)
        )
        weights = chances.amax(1)
        sides = (self.wanted_boxes[:, 2:] - self.wanted_boxes[:, :2]).abs().repeat(1, 2) + 8
        shifts = ((self.boxes - self.wanted_boxes) / sides).abs().clamp(max=2).sum(1)
        return (ours - least + (shifts * weights).sum()) / (weights.sum() + 10)

    def reports(self, threshold: float) -> Tensor:
        """[2]: how many candidates of each pass the threshold."""
        return torch.stack([(one.amax(1) > threshold).sum() for one in (self.found, self.wanted)])


@contextmanager
def features(network: Network) -> Iterator[list[Tensor]]:
    """What every other layer of its later half gives meanwhile. A few hundred photographs show few
    of a detector's labels, and its features hold what it knows of the rest.
    """
    found: list[Tensor] = []
    layers = [
        layer
        for layer in network.model.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and getattr(layer, "groups", 1) == 1
    ]
    hooks = [
        layer.register_forward_hook(lambda _, __, output: found.append(output))
        for layer in layers[len(layers) // 2 :: 2]
    ]
    try:
        yield found
    finally:
        for hook in hooks:
            hook.remove()


def feature_distance(found: list[Tensor], wanted: list[Tensor], unordered: int | None) -> Tensor:
    """In units of each layer's variance. Layers of `unordered` proposals cannot be compared."""
    distances = []
    for ours, theirs in zip(found, wanted, strict=True):
        if ours.shape == theirs.shape and unordered not in ours.shape[: 1 + (ours.ndim == 3)]:
            channels_last = theirs.movedim(1, -1) if theirs.ndim == 4 else theirs
            sample = channels_last.reshape(-1, channels_last.shape[-1])
            sample = sample[:: max(len(sample) // 200, 1)].float()
            variance = (sample - sample.mean(0)).square().mean() + 1e-3 * sample.square().mean()
            distances.append(mse_loss(ours.float(), theirs.float()) / (variance + 1e-9))
    return torch.stack(distances).mean() if distances else torch.zeros(())
