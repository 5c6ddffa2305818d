"""One step of training: say of an attacked picture what the original says of the clean one."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trompe.detectors.network import Candidates, Network, Trainee
from trompe.hardening.losses import Paired, feature_distance, features

_RATE = 6e-4  # as a share of a filter's own size
_WARM_UP, _RAMP = 0.02, 0.15  # shares of the run, for the rate and for ε
_AVERAGING = 0.02  # the share of the run that the averaged weights remember
_FEATURE_WEIGHT = 10.0
_LIFT_RATE, _HIGHEST_LIFT = 0.01, 1.5


@dataclass
class Dials:
    """What the checks along the way may turn."""

    eps: float
    reports: float = 1  # how many candidates should pass the threshold, for each of the original's
    attack_steps: int = 1


class Trainer:
    """It learns each weight's offset from the original, in units of its filter's size: an export
    has its norms folded in, so sizes differ by orders. The norms' statistics stay as they are.
    """

    def __init__(self, pupil: Trainee, teacher: Network, threshold: float, eps: float) -> None:
        self.pupil, self.teacher, self.dials = pupil, teacher, Dials(eps)
        self.threshold = threshold  # as log-odds
        self.weights = [weight.requires_grad_() for weight in pupil.weights.values()]
        self.original = [weight.detach().clone() for weight in self.weights]
        self.units = [_filter_sizes(weight) for weight in self.original]
        self.offsets, self.averaged, self.safe = (
            [weight.new_zeros(weight.shape) for weight in self.original] for _ in range(3)
        )
        # Hardening draws scores towards the middle. Raised targets keep the threshold's meaning.
        self.lift = self.original[0].new_zeros(())
        self.optimiser = torch.optim.Adam(self.offsets, 0, (0.9, 0.99), fused=True)
        for offset in self.offsets:
            offset.grad = torch.zeros_like(offset)
        self.optimiser.step()  # which moves nothing, and makes the state that `tensors` lists

    def tensors(self) -> dict[str, Tensor]:
        """All that training changes."""
        named = {"lift": self.lift}
        for at, offset in enumerate(self.offsets):
            own = {"offset": offset, "averaged": self.averaged[at], "safe": self.safe[at]}
            named |= {f"{at}.{k}": v for k, v in (own | self.optimiser.state[offset]).items()}
        return named

    def step(self, canvases: Tensor, strength: Tensor, *, done: float, stride: float) -> Tensor:
        """`done` is the share of the run that has passed, and `stride` the share of one step."""
        canvases = canvases.contiguous(memory_format=torch.channels_last)
        with torch.no_grad(), features(self.teacher) as wanted:
            lessons = self.teacher(canvases)
        eps = strength * self.dials.eps * min(done / _RAMP, 1)
        attacked = self._attacked(canvases, eps, lessons)
        with features(self.pupil.network) as found:
            pairs = self._paired(attacked, lessons)
        unordered = len(lessons[0].boxes) if self.teacher.proposes_boxes else None
        loss = torch.stack([pair.distance(self.lift) for pair in pairs]).mean()
        loss = loss + _FEATURE_WEIGHT * feature_distance(found, wanted, unordered)
        self._descend(loss, _RATE * min((done + stride) / _WARM_UP, 1.01 - done))
        for average, offset in zip(self.averaged, self.offsets, strict=True):
            average.lerp_(offset, min(stride / _AVERAGING, 1))
        return loss.detach()

    def _paired(self, pixels: Tensor, lessons: list[Candidates]) -> list[Paired]:
        pairs = zip(self.pupil.network(pixels), lessons, strict=True)
        return [Paired.of(*pair, not self.teacher.proposes_boxes) for pair in pairs]

    def _attacked(self, canvases: Tensor, eps: Tensor, lessons: list[Candidates]) -> Tensor:
        """From noise, and free to leave the ball, which keeps one step from being outwitted
        (de Jorge et al., 2022).
        """
        pixels = canvases + torch.empty_like(canvases).uniform_(-1, 1) * eps
        for step in range(self.dials.attack_steps):
            pairs = self._paired(pixels := pixels.clamp(0, 255).requires_grad_(), lessons)
            if not step:
                ours, theirs = torch.stack([p.reports(self.threshold) for p in pairs]).sum(0)
                lack = (self.dials.reports * theirs - ours) / (30 * len(pairs))
                self.lift.add_(lack.clamp(-2, 2), alpha=_LIFT_RATE).clamp_(0, _HIGHEST_LIFT)
            harm = torch.stack([pair.harm(self.threshold) for pair in pairs]).sum()
            (slope,) = torch.autograd.grad(harm, pixels)
            pixels = pixels.detach() + slope.sign() * eps / self.dials.attack_steps
        return pixels.clamp(0, 255)

    def _descend(self, loss: Tensor, rate: float) -> None:
        slopes = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        for offset, slope, unit in zip(self.offsets, slopes, self.units, strict=True):
            torch.mul(slope, unit, out=offset.grad).nan_to_num_(0, 0, 0)
        nn.utils.clip_grad_norm_(self.offsets, 1.0)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.wear(self.offsets)

    @torch.no_grad()
    def wear(self, offsets: list[Tensor], share: float = 1) -> None:
        """Give the pupil the original weights, moved by this share of these offsets."""
        parts = zip(self.weights, self.original, offsets, self.units, strict=True)
        for weight, original, offset, unit in parts:
            torch.addcmul(original, offset, unit, value=share, out=weight)

    def remember(self) -> None:
        for safe, average in zip(self.safe, self.averaged, strict=True):
            safe.copy_(average)

    def go_back(self) -> None:
        """To what was remembered, and with one more step of attack from now on."""
        for safe, *others in zip(self.safe, self.offsets, self.averaged, strict=True):
            for other in others:
                other.copy_(safe)
        self.dials.attack_steps += 1
        self.wear(self.offsets)


def _filter_sizes(weight: Tensor) -> Tensor:
    whole = weight.square().mean().sqrt()
    if weight.ndim < 2:
        return whole.clamp(min=0.05)
    return weight.square().mean(tuple(range(1, weight.ndim)), keepdim=True).sqrt() + 0.02 * whole
