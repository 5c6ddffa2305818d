"""A study's fooling rates, and what lies behind them."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import mean, median
from typing import Any

from trompe.report.table import Table
from trompe.report.wording import check_strength
from trompe.stats import Rate, paired_difference
from trompe.studies.results import Results
from trompe.studies.rows import counts, fooled, grouped
from trompe.studies.store import Row
from trompe.verdict import outcome_of

_SIZES = (("small", 32**2), ("medium", 96**2), ("large", float("inf")))  # COCO's, in pixels
_INTERVALS = "In brackets: the 95% interval, and the number of cases that count."


def by_victim(
    title: str,
    rows: Sequence[Row],
    keys: Sequence[str],
    cell: Callable[[list[Row]], Any],
    note: str = "",
) -> Table:
    """A line for each value of `keys`, and a column for each victim."""
    victims = list(dict.fromkeys(row["victim"] for row in rows))
    lines = []
    for values, group in grouped(rows, *keys).items():
        columns = grouped(group, "victim")
        lines.append([*values, *(cell(columns[(v,)]) if (v,) in columns else "" for v in victims)])
    return Table(title, [*_headings(keys), *victims], lines, note)


def _headings(keys: Sequence[str]) -> list[str]:
    return ["ε" if key == "eps" else key for key in keys]


def cell_keys(rows: Sequence[Row]) -> list[str]:
    return ["request", "method", "eps"][len(grouped(rows, "request")) == 1 :]


def fooling_rates(rows: Sequence[Row]) -> Table:
    note = f"The victim reports what was asked, and passes the clique check. {_INTERVALS}"
    return by_victim("Fooled", rows, cell_keys(rows), fooled, note)


def plans_followed(rows: Sequence[Row]) -> Table:
    def cell(group: list[Row]) -> str:
        done = [row for row in group if counts(row)]
        return (
            f"{mean_of(done, 'followed'):.0%}, {mean_of(done, 'strays'):.1f} strays" if done else ""
        )

    note = (
        "The mean share of planned objects that are reported as planned, "
        "and the mean number of reports that the plan has no place for."
    )
    return by_victim("Plan followed", rows, cell_keys(rows), cell, note)


def differences(rows: Sequence[Row]) -> Table:
    lines = []
    for (request, eps, victim), group in grouped(
        filter(counts, rows), "request", "eps", "victim"
    ).items():
        outcomes = {
            m: {row["case"]: row["fooled"] for row in own}
            for (m,), own in grouped(group, "method").items()
        }
        for first, second in combinations(outcomes, 2):
            shared = sorted(outcomes[first].keys() & outcomes[second].keys())
            gap = paired_difference(
                *([outcomes[m][case] for case in shared] for m in (second, first))
            )
            lines.append(
                [request, eps, victim, f"{second} − {first}", gap, "yes" if gap.is_clear else ""]
            )
    note = (
        "In points of fooling rate, on the same cases. Clear means that the 95% interval leaves "
        "out 0; no allowance is made for the number of comparisons."
    )
    return Table(
        "Paired differences",
        ["request", "ε", "victim", "methods", "difference", "clear"],
        lines,
        note,
    )


def outcome(row: Row) -> str:
    if row["status"] != "done":
        return "failed" if row["status"] == "failed" else "cannot be attacked"
    return outcome_of(row)


def outcomes(rows: Sequence[Row]) -> Table:
    names = ["fooled", "missed", "caught", "met already", "cannot be attacked", "failed"]
    keys = [*cell_keys(rows), "victim"]
    lines = []
    for values, group in grouped(rows, *keys).items():
        tally = Counter(map(outcome, group))
        catchers = Counter(
            n for r in group if r["hit"] for n, f in r["defences"].items() if f["flagged"]
        )
        lines.append(
            [
                *values,
                *(tally[name] for name in names),
                ", ".join(f"{n} {c}" for n, c in catchers.items()),
            ]
        )
    note = (
        "Missed: the victim did not report what was asked. Caught: it did, and the clique check "
        "flagged the image. Cases met already, failed or without an attack are in no rate."
    )
    return Table(
        "What became of each case", [*_headings(keys), *names, "hits flagged by"], lines, note
    )


def problems(rows: Sequence[Row]) -> Table:
    found = Counter(
        error for error, _ in {(row["error"], row["case"]) for row in rows if row["error"]}
    )
    return Table(
        "Cases without an attack",
        ["reason", "cases"],
        sorted(found.items(), key=lambda item: (-item[1], item[0]))[:50],
    )


def breakdowns(rows: Sequence[Row]) -> list[Table]:
    counted = [
        row
        | {
            "target": _joined(row["target"]),
            "size": next(name for name, top in _SIZES if row["area"] < top),
        }
        for row in rows
        if counts(row)
    ]
    note = "Over all methods and ε, so one case counts several times and no interval is given."

    def cell(group: list[Row]) -> str:
        return f"{fooled(group).value:.0%} ({len(grouped(group, 'case'))} cases)"

    return [
        by_victim(
            "Fooled, by size of the object",
            sorted(counted, key=lambda row: row["area"]),
            ["size"],
            cell,
            note,
        ),
        by_victim(
            "Fooled, by target",
            sorted(counted, key=lambda row: row["target"]),
            ["target"],
            cell,
            note,
        ),
    ]


def finding(rows: Sequence[Row]) -> str:
    """The study in a sentence: for each victim, the attack that fooled it most."""
    best = []
    for (victim,), group in grouped(filter(counts, rows), "victim").items():
        (request, method, eps), own = max(
            grouped(group, "request", "method", "eps").items(),
            key=lambda item: fooled(item[1]).value,
        )
        budget = (
            f"a median smallest ε of {median(r['eps_used'] for r in own):g}"
            if eps == "min"
            else f"ε = {eps}"
        )
        on = f", {request}" if len(grouped(rows, "request")) > 1 else ""
        if fooled(own).successes:
            best.append(
                f"{victim} was fooled in up to {fooled(own)} of cases ({method} at {budget}{on})"
            )
        else:
            best.append(f"{victim} was never fooled")
    return "; ".join(best) + "." if best else "No attack counts towards a rate yet."


def strength(results: Results) -> list[str]:
    singles = Rate.of(
        {
            row["case"]: row["single_flagged"] for row in results.rows if row["status"] == "done"
        }.values()
    )
    sentences = []
    for (victim,), group in grouped(results.clean, "victim").items():
        alarms = Rate.of(
            {row["picture"]: row["defences"]["clique"]["flagged"] for row in group}.values()
        )
        sentences.append(f"{victim}: {check_strength(alarms, singles)}")
    return sentences if singles.n else []


def mean_of(rows: Sequence[Row], key: str) -> float:
    values = [row[key] for row in rows if row[key] is not None]
    return float(mean(values)) if values else float("nan")


def _joined(target: Any) -> str:
    return ", ".join(target) if isinstance(target, list) else target or "(hidden)"
