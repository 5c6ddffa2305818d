"""Which device a detector runs on, and in what precision its gradients are taken."""

from dataclasses import dataclass
from typing import Literal

import torch

from trompe.detectors.kernels import cpu_has_bfloat16
from trompe.errors import TrompeError, explained

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Hardware:
    """`dtype` applies to gradients only. A verdict always comes from ordinary inference."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    @classmethod
    def choose(cls, device: str | None = None, precision: Precision = "auto") -> "Hardware":
        if device in (None, "auto"):
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if str(device).startswith("cuda") and not torch.cuda.is_available():
            raise TrompeError("torch finds no CUDA device here; use --device cpu")
        with explained(f'cannot use the device "{device}"'):
            chosen = torch.empty(0, device=device).device
        halved = precision == "bfloat16" or (precision == "auto" and has_bfloat16(chosen))
        return cls(chosen, torch.bfloat16 if halved else torch.float32)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bfloat16()
