"""summary.csv: plain numbers, a line for each request, method, ε and victim."""

import math
from collections.abc import Sequence

from trompe.report.rates import mean_of
from trompe.report.table import Table
from trompe.studies.rows import counts, fooled, grouped
from trompe.studies.store import Row

_CELL = ("request", "method", "eps", "victim")
_SHARES = ("rate", "low", "high", "hit_rate", "at_least_rate")
_MEANS = (
    "followed",
    "strays",
    "placement",
    "layout_recall",
    "eps_used",
    "queries",
    "steps",
    "seconds",
)


def summary(rows: Sequence[Row]) -> Table:
    lines = []
    for values, group in grouped(rows, *_CELL).items():
        rate, done = fooled(group), [row for row in group if counts(row)]
        shares = rate.value, *rate.interval, *(fooled(group, k).value for k in ("hit", "at_least"))
        means = (mean_of(done, key) for key in _MEANS)
        figures = [None if math.isnan(value) else round(value, 4) for value in (*shares, *means)]
        lines.append([*values, len(group), rate.n, rate.successes, *figures])
    return Table("Summary", [*_CELL, "cases", "n", "fooled", *_SHARES, *_MEANS], lines)
