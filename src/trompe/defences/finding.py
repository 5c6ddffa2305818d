"""What every defence answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A higher `score` is more suspicious. `object` is the index of the object most to blame."""

    flagged: bool
    score: float
    reason: str
    object: int | None = None
