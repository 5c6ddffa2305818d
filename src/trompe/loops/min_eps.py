"""The smallest ε at which an attack fools its own surrogates."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
HIGHEST_EPS = 64


def smallest_eps(attempt: Callable[[int], T], fools: Callable[[T], bool]) -> tuple[T, bool]:
    """The attempt at that ε, or at the highest if none fools, and which of the two it is.

    Doubles, then bisects. One ε less was tried and failed, but a stronger attack might not have.
    """
    failed, eps = 0, 1
    while not fools(best := attempt(eps)):
        if eps >= HIGHEST_EPS:
            return best, False
        failed, eps = eps, eps * 2
    while eps - failed > 1:
        middle = (failed + eps) // 2
        if fools(latest := attempt(middle)):
            best, eps = latest, middle
        else:
            failed = middle
    return best, True
