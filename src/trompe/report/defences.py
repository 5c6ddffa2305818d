"""Attacks against defences: as each decides, and at equal false alarms."""

import math
from collections.abc import Sequence

import numpy as np

from trompe.report.figures import Chart, Curve, curves
from trompe.report.table import Table
from trompe.studies.folder import Row
from trompe.studies.results import Results, by_photograph, counts, grouped
from trompe.studies.stats import Rate
from trompe.values.boxes import Floats

EQUAL_FALSE_ALARMS = 0.05


def _populations(results: Results) -> list[tuple[str, list[Row], list[Row]]]:
    """For each victim: its clean images, each once, and the attacks that hit it."""
    hits = grouped((row for row in results.rows if counts(row) and row["hit"]), "victim")
    return [
        (victim, list({row["picture"]: row for row in clean}.values()), hits.get((victim,), []))
        for (victim,), clean in grouped(results.clean, "victim").items()
    ]


def _scores(rows: Sequence[Row], defence: str) -> list[float]:
    return [row["defences"][defence]["score"] for row in rows]


def catches(results: Results, equal: bool) -> Table:
    names = list(dict.fromkeys(name for row in results.clean for name in row["defences"]))
    study_order, lines = list(grouped(results.rows, "method", "eps")), []
    for victim, clean, hits in _populations(results):
        if equal and len(clean) < 1 / EQUAL_FALSE_ALARMS:  # too few to set that rate
            continue
        cuts = {name: _threshold(_scores(clean, name)) for name in clean[0]["defences"]}
        cells = grouped(hits, "method", "eps")
        groups = {"{}, ε = {}".format(*key): cells[key] for key in study_order if key in cells}
        for title, rows in {"clean images": clean, **groups}.items():
            rates = {
                name: _flagged(rows, name, cut if equal else None) for name, cut in cuts.items()
            }
            lines.append([victim, title, *(rates.get(name, "") for name in names)])
    if equal:
        title = f"Flagged at {EQUAL_FALSE_ALARMS:.0%} false alarms"
        note = "Each defence's threshold is set on this study's own clean images."
    else:
        title, note = (
            "Flagged, as each defence decides",
            "Of the clean images (false alarms), and of the attacks that met their request.",
        )
    return Table(title, ["victim", "images", *names], lines, note)


def _flagged(rows: Sequence[Row], defence: str, cut: float | None) -> Rate:
    def flags(row: Row) -> bool:
        found = row["defences"][defence]
        return bool(found["flagged"] if cut is None else found["score"] > cut)

    return by_photograph(rows, flags)


def _threshold(clean: list[float]) -> float:
    return sorted(clean, reverse=True)[math.floor(EQUAL_FALSE_ALARMS * len(clean))]


def roc_curves(results: Results) -> list[Chart]:
    figures = []
    for victim, clean, hits in _populations(results):
        lines: dict[str, Curve] = {}
        for name in clean[0]["defences"] if hits else ():
            negative, positive = np.sort(_scores(clean, name)), np.sort(_scores(hits, name))
            cuts = np.r_[np.unique(np.r_[negative, positive])[::-1], -np.inf]
            auc = _area(clean, hits, name)
            lines[f"AUC {auc:.2f}: {name}"] = (
                [100 * s for s in _above(negative, cuts)],
                _above(positive, cuts),
                None,
            )
        if lines:
            figures.append(curves(victim, lines, "false alarms, %", "attacks caught", steps=True))
    return figures


def _area(clean: Sequence[Row], hits: Sequence[Row], defence: str) -> float:
    """Mann and Whitney's U, as a share of all pairs."""
    negative, positive = np.sort(_scores(clean, defence)), _scores(hits, defence)
    ranks = np.searchsorted(negative, positive) + np.searchsorted(negative, positive, side="right")
    return float(ranks.mean() / (2 * len(negative)))


def areas_under_curves(results: Results) -> Table:
    names = list(dict.fromkeys(name for row in results.clean for name in row["defences"]))
    lines = []
    for victim, clean, hits in _populations(results):
        for (method, eps), rows in grouped(hits, "method", "eps").items():
            areas = {name: f"{_area(clean, rows, name):.2f}" for name in clean[0]["defences"]}
            title = f"{method}, ε = {eps} (n={len(rows)})"
            lines.append([victim, title, *(areas.get(name, "") for name in names)])
    note = "The chance that an attack that hit scores above a clean image; 0.5 is a coin's."
    return Table("Area under the ROC curve", ["victim", "images", *names], lines, note)


def _above(ascending: Floats, cuts: Floats) -> list[float]:
    """The share of the scores that is above each cut."""
    at_most = np.searchsorted(ascending, cuts, side="right")
    return [1 - count / len(ascending) for count in at_most.tolist()]
