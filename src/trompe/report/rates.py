"""A study's fooling rates, and what lies behind them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from operator import itemgetter
from statistics import mean
from typing import Any

from trompe.engine.verdict import outcome_of
from trompe.report.table import Table
from trompe.studies.folder import Row
from trompe.studies.results import counts, fooled, grouped
from trompe.studies.stats import FEWEST_FOR_A_PERCENTAGE, Difference, Rate, paired_difference

_SIZES = (("small", 32**2), ("medium", 96**2), ("large", float("inf")))  # COCO's, in pixels
_MOST_DIFFERENCES = 12
_UNCOUNTED = ("met already", "cannot be attacked", "failed")
_INTERVALS = "In brackets: the 95% interval, and the number of cases that count."
_CELL = ("request", "method", "eps", "victim")
_SHARES = ("rate", "low", "high", "hit_rate", "at_least_rate", "appeared_rate", "unnoticed_rate")
_MEANS = (
    "followed",
    "strays",
    "placement",
    "layout_recall",
    "eps_used",
    "queries",
    "steps",
    "seconds",
    "psnr",
    "ssim",
)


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


def gap(rows: Sequence[Row], others: Sequence[Row], measure: str) -> Difference:
    """Between two attacks, on the cases that count for both. A photograph is one sample."""
    theirs = {row["case"]: row[measure] for row in others if counts(row)}
    shared = grouped(
        (row for row in rows if counts(row) and row["case"] in theirs), "image"
    ).values()
    return paired_difference(
        [mean(row[measure] for row in own) for own in shared],
        [mean(theirs[row["case"]] for row in own) for own in shared],
    )


def clear_leader(cells: Mapping[Any, list[Row]], measure: str) -> Any:
    """The key of the attack that clearly beats each of the others, if there is one."""
    best = max(cells, key=lambda key: fooled(cells[key], measure).value)
    leads = [gap(cells[best], cells[key], measure).low > 0 for key in cells if key != best]
    return best if leads and all(leads) else None


def _ranked(title: str, rows: Sequence[Row], measure: str, note: str) -> Table:
    keys = cell_keys(rows)
    table = by_victim(title, rows, keys, partial(fooled, key=measure), note)
    lines, best = list(grouped(rows, *keys)), []
    for group in grouped(filter(counts, rows), "request", "eps", "victim").values():
        if leader := clear_leader(grouped(group, *keys), measure):
            column = table.header.index(group[0]["victim"], len(keys))
            best.append((lines.index(leader), column))
    return table._replace(best=best)


def beside_published(table: Table, published: Sequence[Mapping[str, Any]]) -> Table:
    """With a further column for each source of figures."""
    sources = grouped(map(dict, published), "source")

    def cell(line: Sequence[Any], figures: list[Row]) -> str:
        own = dict(zip(table.header, line, strict=True)) | {"eps": line[table.header.index("ε")]}
        keys = own.keys() & {"request", "method", "eps"}
        fitting = (
            one for one in figures if all(one.get(key, own[key]) == own[key] for key in keys)
        )
        return next((f"{one['fooled']:g}%" for one in fitting), "")

    rows = [[*line, *(cell(line, own) for own in sources.values())] for line in table.rows]
    return table._replace(header=[*table.header, *(name for (name,) in sources)], rows=rows)


def fooling_rates(rows: Sequence[Row]) -> Table:
    note = f"The victim reports what was asked, and passes the clique check. {_INTERVALS}"
    return _ranked("Fooled", rows, "fooled", note)


def unnoticed(rows: Sequence[Row], clean: Sequence[Row]) -> Table:
    """Empty unless the study has a check beyond the clique check."""
    names = ", ".join(dict.fromkeys(name for row in clean for name in row["defences"]))
    note = f"The victim reports what was asked, and no check flags it ({names}). {_INTERVALS}"
    defended = any(len(row["defences"]) > 1 for row in clean)
    keys, table = cell_keys(rows), _ranked("Unnoticed", rows if defended else [], "unnoticed", note)
    alarms = [false_alarms(clean, victim) for victim in table.header[len(keys) :]]
    last = ["false alarms, on clean images", *[""] * (len(keys) - 1), *alarms]
    return table._replace(rows=[*table.rows, last] if table.rows else [])


def false_alarms(clean: Sequence[Row], victim: str) -> Rate:
    """The share of clean images that any of a victim's checks flags."""
    findings = {row["picture"]: row["defences"] for row in clean if row["victim"] == victim}
    return Rate.of(any(one["flagged"] for one in own.values()) for own in findings.values())


def loosely_fooled(rows: Sequence[Row]) -> Table:
    """Empty unless it differs from the fooling rate."""
    loose = [
        row | {"fooled": row["appeared"] and row["consistent"]} for row in filter(counts, rows)
    ]
    differs = any(row["fooled"] and not row["hit"] for row in loose)
    note = (
        "For comparison with the papers: the object may still be reported with its old label too."
    )
    return by_victim(
        "Fooled, by the looser test", loose if differs else [], cell_keys(rows), fooled, note
    )


def objects_left(rows: Sequence[Row]) -> Table:
    def cell(group: list[Row]) -> str:
        done = [row for row in group if row["status"] == "done"]
        left, found = (sum(row[key] for row in done) for key in ("surviving", "clean_objects"))
        return f"{left / found:.0%} ({left} of {found})" if found else ""

    note = "Of the victim's clean reports, those that it still makes, at IoU > 0.5."
    aimless = [row for row in rows if not row["target"]]
    return by_victim("Objects left", aimless, cell_keys(rows), cell, note)


def visibility(rows: Sequence[Row]) -> Table:
    keys, measured = cell_keys(rows), [row for row in rows if row.get("psnr") is not None]
    lines = [
        [*values, f"{mean_of(group, 'psnr'):.1f}", f"{mean_of(group, 'ssim'):.3f}"]
        for values, group in grouped(measured, *keys).items()
    ]
    note = "Means over whole images, so a strong change to a small object scores high too."
    return Table("How visible the change is", [*_headings(keys), "PSNR, dB", "SSIM"], lines, note)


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


def differences(rows: Sequence[Row], measure: str = "fooled") -> Table:
    keys = [key for key in (*cell_keys(rows), "victim") if key != "method"]
    lines: list[list[Any]] = []
    for values, group in grouped(filter(counts, rows), *keys).items():
        for ((first,), old), ((second,), new) in combinations(grouped(group, "method").items(), 2):
            if (found := gap(new, old, measure)).n:
                lines.append(
                    [*values, f"{second} − {first}", found, "yes" if found.is_clear else "no"]
                )
    note = (
        "In points, on the same photographs. Clear means that the 95% interval leaves "
        "out 0; no allowance is made for the number of comparisons."
    )
    if len(lines) > _MOST_DIFFERENCES:
        clear = sorted(
            (line for line in lines if line[-2].is_clear), key=lambda c: -abs(c[-2].value)
        )
        note += (
            f" Of {len(lines)} differences, {len(clear)} are clear; the largest of those are shown."
        )
        lines = clear[:_MOST_DIFFERENCES] or [[*[""] * len(keys), "all", "", "no"]]
    header = [*_headings(keys), "methods", "difference", "clear"]
    return Table(f"Paired differences: {measure}", header, lines, note)


def outcome(row: Row) -> str:
    if row["status"] != "done":
        return "failed" if row["status"] == "failed" else "cannot be attacked"
    return outcome_of(row)


def outcomes(rows: Sequence[Row]) -> Table:
    present = set(map(outcome, rows))
    uncounted = [name for name in _UNCOUNTED if name in present]
    names, keys = ["fooled", "missed", "caught", *uncounted], [*cell_keys(rows), "victim"]
    lines = []
    for values, group in grouped(rows, *keys).items():
        tally = Counter(map(outcome, group))
        hits = (row["defences"] for row in group if counts(row) and row["hit"])
        catchers = Counter(name for found in hits for name in found if found[name]["flagged"])
        flagged = ", ".join(f"{name} {count}" for name, count in catchers.items())
        lines.append([*values, *(tally[name] for name in names), flagged or "none"])
    note = (
        "Missed: the victim did not report what was asked. "
        "Caught: it did, and the clique check flagged the image."
    ) + (f" In no rate: {', '.join(uncounted)}." if uncounted else "")
    header = [*_headings(keys), *names, "hits flagged by"]
    return Table("What became of each case", header, lines, note)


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
        row | {"target": _joined(row["target"]), "size": _size(row["area"])}
        for row in filter(counts, rows)
    ]
    note = "Over all methods and ε, so a case counts several times and no interval is given."

    def cell(group: list[Row]) -> str:
        rate, cases = fooled(group), len(grouped(group, "case"))
        if cases < FEWEST_FOR_A_PERCENTAGE:
            return f"{rate.successes} of {rate.n} attacks"
        return f"{rate.value:.0%} (n={cases})"

    by_size, by_target = (sorted(counted, key=itemgetter(key)) for key in ("area", "target"))
    return [
        by_victim("Fooled, by size of the object", by_size, ["size"], cell, note),
        by_victim("Fooled, by target", by_target, ["target"], cell, note),
    ]


def _size(area: float) -> str:
    return next(name for name, top in _SIZES if area < top)


def mean_of(rows: Sequence[Row], key: str) -> float:
    values = [row[key] for row in rows if row.get(key) is not None]
    return float(mean(values)) if values else float("nan")


def _joined(target: Any) -> str:
    return ", ".join(target) if isinstance(target, list) else target or "(none)"


def summary(rows: Sequence[Row]) -> Table:
    lines = []
    for values, group in grouped(rows, *_CELL).items():
        rate, done = fooled(group), [row for row in group if counts(row)]
        shares = (
            rate.value,
            *rate.interval,
            *(fooled(group, k).value for k in ("hit", "at_least", "appeared", "unnoticed")),
        )
        means = (mean_of(done, key) for key in _MEANS)
        figures = [None if math.isnan(value) else round(value, 4) for value in (*shares, *means)]
        lines.append([*values, len(group), rate.n, rate.successes, *figures])
    return Table("Summary", [*_CELL, "cases", "n", "fooled", *_SHARES, *_MEANS], lines)
