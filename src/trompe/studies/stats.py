"""Intervals for the rates that reports give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Z_95 = 1.959964


@dataclass(frozen=True)
class Rate:
    """A share with its 95% Wilson interval."""

    successes: float
    n: int

    @classmethod
    def of(cls, outcomes: Iterable[object]) -> "Rate":
        flags = [bool(outcome) for outcome in outcomes]
        return cls(sum(flags), len(flags))

    @property
    def value(self) -> float:
        return self.successes / self.n if self.n else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        if not self.n:
            return 0.0, 1.0
        weight = Z_95**2 / self.n
        centre = (self.value + weight / 2) / (1 + weight)
        spread = math.sqrt(self.value * (1 - self.value) * weight + weight**2 / 4) / (1 + weight)
        return max(centre - spread, 0.0), min(centre + spread, 1.0)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Rate":
        return cls((stored["rate"] or 0) * stored["n"], stored["n"])

    def to_dict(self) -> dict[str, float | None]:
        low, high = self.interval
        return {"rate": self.value if self.n else None, "low": low, "high": high, "n": self.n}

    def __str__(self) -> str:
        if not self.n:
            return "no cases"
        low, high = self.interval
        return f"{self.value:.0%} ({low * 100:.0f}–{high * 100:.0f}, n={self.n})"


@dataclass(frozen=True)
class Difference:
    """A mean, most often of paired differences, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int

    def to_dict(self) -> dict[str, float | None]:
        return vars(self) | {"value": self.value if self.n else None}

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        return (
            f"{self.value * 100:+.0f} ({self.low * 100:+.0f} to {self.high * 100:+.0f}, n={self.n})"
        )


def paired_difference(first: Sequence[float], second: Sequence[float]) -> Difference:
    """`first` − `second`, for paired outcomes between 0 and 1.

    Half a pair is added to each of the four corners (Agresti and Min, 2005), so that a few pairs
    that happen to agree do not give an interval of no width.
    """
    differences = [a - b for a, b in zip(first, second, strict=True)]
    if not differences:
        return Difference(math.nan, -1.0, 1.0, 0)
    size = len(differences) + 2
    centre = sum(differences) / size
    variance = (sum(d * d for d in differences) + 1) / size - centre**2
    spread = Z_95 * math.sqrt(variance / size)
    mean = sum(differences) / len(differences)
    low, high = min(centre - spread, mean), max(centre + spread, mean)
    return Difference(mean, max(low, -1.0), min(high, 1.0), len(differences))


def mean_with_interval(values: Sequence[float], lowest: float, highest: float) -> Difference:
    """Student's 95% interval, for values that lie between `lowest` and `highest`."""
    from scipy.stats import sem, t

    if len(values) < 2:
        return Difference(values[0] if values else math.nan, lowest, highest, len(values))
    mean = math.fsum(values) / len(values)
    spread = float(t.ppf(0.975, len(values) - 1) * sem(values))
    return Difference(mean, max(mean - spread, lowest), min(mean + spread, highest), len(values))
