"""How long work tells of itself, and keeps to a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from trompe.errors import TrompeError

T = TypeVar("T")


class Progress:
    """This one is silent; the commands draw theirs on stderr."""

    def start(self, what: str, total: float, done: float = 0) -> None:
        """A new stage begins."""

    def advance(self, amount: float = 1) -> None:
        """More of the stage is done."""

    def say(self, line: str) -> None:
        """Something that the user should read."""

    def through(
        self, what: str, items: Sequence[Path], read: Callable[[Path], T]
    ) -> Iterator[tuple[Path, T]]:
        """A stage in which an item that cannot be read is named and passed over."""
        self.start(what, len(items))
        for item in items:
            try:
                yield item, read(item)
            except TrompeError as error:
                self.say(f"skipped: {error}")
            self.advance()

    def on_step(self, step: int, steps: int) -> None:
        """For a perturber, where its steps are the stage."""
        if step == 1:
            self.start("steps", steps)
        if step:
            self.advance()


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
        return Deadline(min(self.at, time.monotonic() + self.left * share))

    def enforce(self, *_: int) -> None:
        if self.left <= 0:
            raise OutOfTime
