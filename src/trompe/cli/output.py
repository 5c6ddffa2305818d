"""Results go to stdout, and everything else to stderr."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from trompe.progress import Progress

_LOG_EVERY = 10  # seconds, where stderr is a file and not a terminal


def _printable(text: object) -> str:
    """A label or a file's name must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text))


def show(text: object = "") -> None:
    print(_printable(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def tell(text: object) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def complain(text: object) -> None:
    tell(f"error: {text}")


class _Bar(Progress):
    def __init__(self, bar: Any) -> None:
        self._bar, self._logged_at = bar, time.monotonic()

    def start(self, what: str, total: float, done: float = 0) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(_printable(what), total=total, completed=done)

    def advance(self, amount: float = 1) -> None:
        self._bar.advance(self._task, min(amount, self._bar.tasks[-1].remaining))
        if not self._bar.console.is_terminal and time.monotonic() - self._logged_at > _LOG_EVERY:
            self._logged_at, task = time.monotonic(), self._bar.tasks[-1]
            left = (
                "" if task.time_remaining is None else f", about {task.time_remaining:.0f} s left"
            )
            tell(f"{task.description}: {task.completed:.0f} of {task.total:.0f}{left}")

    def say(self, line: str) -> None:
        tell(line)


@contextmanager
def working() -> Iterator[Progress]:
    """A progress bar. Whatever a model or a user's code prints meanwhile goes to stderr too."""
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
    )
    bar = rich.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        speed_estimate_period=3600,
    )
    with bar, redirect_stdout(sys.stderr):
        yield _Bar(bar)
