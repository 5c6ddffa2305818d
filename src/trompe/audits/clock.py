"""Keeping to a time."""

import time
from dataclasses import dataclass


class OutOfTime(BaseException):
    """Not an Exception, so that nothing records it as a detector's or a perturber's failure."""


@dataclass(frozen=True)
class Deadline:
    at: float  # on the monotonic clock

    @property
    def left(self) -> float:
        return self.at - time.monotonic()

    def share(self, share: float) -> "Deadline":
        """When that share of what is left will have passed."""
        return Deadline(self.at - max(self.left, 0) * (1 - share))

    def enforce(self, *_: int) -> None:
        if self.left <= 0:
            raise OutOfTime
