"""The attacker who knows the defence, and optimises against everything that it measures."""

from collections.abc import Callable
from typing import TypeVar

from trompe.attacker import Attacker
from trompe.defences.defence import Defence

T = TypeVar("T")


def evading(attacker: Attacker, defence: Defence) -> Attacker:
    raise NotImplementedError


def first_unnoticed(eps: int, attempt: Callable[[int], T], rank: Callable[[T], int]) -> T:
    """Faint perturbations are harder to notice, so a quarter and a half of ε are tried first.

    `rank` is 2 for an attempt that fools the victim unnoticed, 1 if noticed, and 0 otherwise.
    """
    best: tuple[int, T] | None = None
    for budget in dict.fromkeys(-(-eps // share) for share in (4, 2, 1)):
        latest = attempt(budget)
        merit = rank(latest)
        if best is None or merit >= best[0]:
            best = merit, latest
        if best[0] == 2:
            break
    assert best is not None
    return best[1]
