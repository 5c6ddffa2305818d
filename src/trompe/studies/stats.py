"""Intervals for the rates that reports give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

Z_95 = 1.959964
FEWEST_FOR_A_PERCENTAGE = 5


@dataclass(frozen=True)
class Rate:
    """A share with its 95% Wilson interval. `worth` is how many independent cases `n` amount to."""

    successes: float
    n: int
    worth: float | None = None

    @classmethod
    def of(cls, outcomes: Iterable[object]) -> "Rate":
        flags = [bool(outcome) for outcome in outcomes]
        return cls(sum(flags), len(flags))

    @classmethod
    def pooled(cls, groups: Iterable[tuple[float, int]]) -> "Rate":
        """From each group's successes and size. Cases of one group, such as a photograph, go
        together, so they are worth as many as would vary that much (Kish's design effect).
        """
        sized = [(successes, size) for successes, size in groups if size]
        rate = cls(sum(successes for successes, _ in sized), sum(size for _, size in sized))
        if len(sized) == rate.n:
            return rate
        least = rate.n**2 / sum(size**2 for _, size in sized)  # if each group acts as one
        scatter = sum((successes - rate.value * size) ** 2 for successes, size in sized)
        # One more such group, so that a few that happen to agree are not trusted.
        spread = rate.value * (1 - rate.value) * rate.n**2
        variance = scatter + spread / least / len(sized)
        return replace(rate, worth=min(max(spread / variance, least), rate.n) if spread else least)

    @property
    def value(self) -> float:
        return self.successes / self.n if self.n else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        if not self.n:
            return 0.0, 1.0
        weight = Z_95**2 / (self.worth or self.n)
        centre = (self.value + weight / 2) / (1 + weight)
        spread = math.sqrt(self.value * (1 - self.value) * weight + weight**2 / 4) / (1 + weight)
        return max(centre - spread, 0.0), min(centre + spread, 1.0)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Rate":
        return cls((stored["rate"] or 0) * stored["n"], stored["n"], stored.get("worth"))

    def to_dict(self) -> dict[str, float | None]:
        low, high = self.interval
        stored = {"rate": self.value if self.n else None, "low": low, "high": high, "n": self.n}
        return stored | ({"worth": self.worth} if self.worth else {})

    @property
    def of_the(self) -> str:
        """To stand before a noun."""
        return f"{self} of the" if self.n >= FEWEST_FOR_A_PERCENTAGE else str(self)

    def __str__(self) -> str:
        if not self.n:
            return "no cases"
        if self.n < FEWEST_FOR_A_PERCENTAGE:
            return f"{self.successes:.2g} of {self.n}"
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
