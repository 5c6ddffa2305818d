"""Which device a detector runs on, and in what precision its gradients are taken."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from trompe.errors import TrompeError, explained

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Hardware:
    """What was asked for is settled on first use, as an export's inference needs no torch.

    `dtype` applies to gradients only. A verdict always comes from ordinary inference.
    """

    asked_device: Any
    asked_precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.asked_device not in (None, "auto", "cpu"):
            _ = self.device  # so that one that is not there is refused now

    @cached_property
    def device(self) -> "torch.device":
        import torch

        device = self.asked_device
        if device in (None, "auto"):
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if str(device).startswith("cuda") and not torch.cuda.is_available():
            raise TrompeError("torch finds no CUDA device here; use --device cpu")
        with explained(f'cannot use the device "{device}"'):
            return torch.empty(0, device=device).device

    @cached_property
    def precision(self) -> str:
        if self.asked_precision != "auto":
            return self.asked_precision
        return "bfloat16" if has_bfloat16(self.device) else "float32"

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return getattr(torch, self.precision)

    def autocast(self) -> "torch.autocast":
        import torch

        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16")


def has_bfloat16(device: "torch.device") -> bool:
    """In hardware: where it is emulated, it is slower than float32."""
    import torch

    from trompe.detectors.kernels import cpu_has_bfloat16

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bfloat16()


def without_tf32() -> AbstractContextManager[Any]:
    """For verdicts. A GPU would round convolutions more coarsely, and a CPU might then disagree."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
