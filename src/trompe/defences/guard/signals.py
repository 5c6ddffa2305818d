"""What the guard measures. Each signal grows with suspicion, and blames one object."""

from typing import NamedTuple

WORKING_SIZE = 640
FAINT_SCORE = 0.02
_SAME_PLACE = 0.3


class Signal(NamedTuple):
    name: str
    value: float
    reason: str
    object: int | None = None
