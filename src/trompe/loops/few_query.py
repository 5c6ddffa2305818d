"""ZQA's baseline that may ask the victim: try plans in turn until one fools it."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from trompe.values.plan import Plan

T = TypeVar("T")
DEFAULT_RETRIES = 5


def first_success(
    plans: Iterable[Plan], attempt: Callable[[Plan], T], fools: Callable[[T], bool], retries: int
) -> tuple[T, int]:
    """The last attempt, and how many queries were made. "Few-Query k" has k retries."""
    queries = 0
    for plan in islice(plans, retries + 1):
        latest, queries = attempt(plan), queries + 1
        if fools(latest):
            break
    return latest, queries
