"""The page of a hardening: what was gained, and what was paid."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trompe.report.figures import curves, rate_curve
from trompe.report.page import write_page
from trompe.report.table import Table
from trompe.storage.privacy import readable_names
from trompe.studies.stats import Rate

_SAME_REPORTS = 0.1  # the share by which their number may change unremarked


def findings(summary: Mapping[str, Any]) -> list[str]:
    before, after = summary["before"], summary["after"]
    if not after:
        allowed = summary["settings"]["max_clean_drop"]
        return [
            f"Nothing harder to fool than the original was found within a clean drop of "
            f"{allowed:.0%}, so nothing is written. Give it more time, more photographs, or a "
            "larger --max-clean-drop."
        ]
    measure = (
        "clean AP50" if summary["photographs"]["annotated"] else "AP50 on the original's reports"
    )
    said = [
        f"{summary['out']} keeps {after['ap50'] / before['ap50']:.0%} of the original's {measure}."
    ]
    if abs(after["reports"] - before["reports"]) > _SAME_REPORTS * before["reports"] + 3:
        said.append(
            f"It makes {after['reports']} reports where the original made {before['reports']}; "
            f"for as many, use threshold={after['threshold']:.2f}."
        )
    return said


def comparison(summary: Mapping[str, Any]) -> Table:
    both, photographs = (summary["before"], summary["after"]), summary["photographs"]
    rows: list[list[Any]] = [
        ["clean AP50", *(f"{one['ap50']:.1%}" for one in both)],
        [f"reports over {summary['detector']['threshold']:g}", *(one["reports"] for one in both)],
    ]
    for points in zip(*(one["curve"] for one in both), strict=True):
        rates = (Rate.from_dict(point["surviving"]) for point in points)
        rows.append([f"objects that survive ε = {points[0]['eps']}", *rates])
    note = (
        f"From the saved file, on {photographs['set_aside']} photographs that were not trained on. "
        f"Up to {photographs['attacked']} of them were attacked with the model in hand, for "
        f"{summary['attack_steps']} steps, to hide what the original reports. They also served to "
        "choose the model, so an audit has the last word."
    )
    return Table("Before and after", ["", "original", "hardened"], rows, note)


def write_hardening_page(path: Path, summary: Mapping[str, Any]) -> Path:
    lines = {
        title: rate_curve(
            [point["eps"] for point in summary[key]["curve"]],
            [Rate.from_dict(point["surviving"]) for point in summary[key]["curve"]],
        )
        for title, key in (("original", "before"), ("hardened", "after"))
    }
    rows = [
        [c["step"], f"{c['share']:.0%}", f"{c['clean_drop']:.0%}", Rate.from_dict(c["surviving"])]
        for c in summary["checks"]
    ]
    header = ["step", "share of the change", "clean AP50 lost", "objects that survive half of ε"]
    name = summary["detector"]["name"]
    return write_page(
        path,
        "hardening.html",
        title=f"{readable_names([name])[name]}, hardened",
        summary=summary,
        findings=findings(summary),
        comparison=comparison(summary),
        chart=curves("", lines, "ε", "objects that survive"),
        checks=Table("What was gained and paid on the way", header, rows),
    )
