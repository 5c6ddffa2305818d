"""What defences answer."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Finding:
    """A higher `score` is more suspicious. `object` is the index of the object most to blame."""

    flagged: bool
    score: float
    reason: str
    object: int | None = None


class Signal(NamedTuple):
    """One measurement of a defence that leaves the decision to a calibration."""

    name: str
    value: float
    reason: str
    object: int | None = None
