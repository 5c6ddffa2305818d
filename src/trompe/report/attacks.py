"""The page for a folder of `attack` results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.report.page import photograph, short_names, write_page
from trompe.report.sentences import check_strength
from trompe.report.table import Table
from trompe.result import read_result
from trompe.studies.stats import Rate
from trompe.values.drawing import magnified_difference, with_boxes
from trompe.values.images import Image, load_image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.scene import Scene
from trompe.verdict import outcome_of

_MOST_PICTURED = 40


def write_attack_page(folder: Path, problems: Sequence[str] = (), intro: str = "") -> Path:
    """`problems` are the images that gave no result, which leave nothing in the folder."""
    stored = ((path, read_result(path)) for path in sorted(folder.glob("*.json")))
    records = [{**record, "path": path} for path, record in stored if record]
    if not records and not problems:
        raise TrompeError(f"{folder} holds no study and no results of trompe attack")
    names = short_names(list(dict.fromkeys(v["detector"] for r in records for v in r["verdicts"])))
    for position, record in enumerate(records):
        record["asks"] = str(Plan.from_dict(record["plan"]).request)
        record["pictures"] = _pictures(record, names) if position < _MOST_PICTURED else []
    return write_page(
        folder / "report.html",
        "attacks.html",
        title="Attack report",
        intro=intro,
        records=records,
        names=names,
        outcome_of=outcome_of,
        problems=problems,
        summary=summary(records),
        strength=strength(records),
        curve=_smallest_budgets(records, names),
    )


def summary(records: Sequence[dict[str, Any]]) -> Table:
    """A row for each victim and each set of settings, so that different runs are not pooled."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for record in records:
        settings = record["settings"]
        method = (
            f"{settings['planner']['name']}+{settings['perturber']['name']}, ε = {settings['eps']}"
        )
        for verdict in record["verdicts"]:
            groups.setdefault((verdict["detector"], method), []).append(verdict)
    names = short_names(list({detector for detector, _ in groups}))
    rows = []
    for (detector, method), verdicts in groups.items():
        counted = [verdict for verdict in verdicts if not verdict["already_met"]]
        followed = sum(verdict["followed"] for verdict in verdicts) / len(verdicts)
        rates = (Rate.of(verdict[key] for verdict in counted) for key in ("fooled", "hit"))
        rows.append(
            [names[detector], method, *rates, f"{followed:.0%}", len(verdicts) - len(counted)]
        )
    header = ["victim", "attack", "fooled", "hit", "plan followed", "met already"]
    return Table("Summary", header, rows, "Rates come with their 95% interval and sample size.")


def strength(records: Sequence[dict[str, Any]]) -> str:
    clean = {record["picture"]: record["check"]["clean_flagged"] for record in records}
    return check_strength(
        Rate.of(clean.values()), Rate.of(r["check"]["single_flagged"] for r in records)
    )


def _smallest_budgets(records: Sequence[dict[str, Any]], names: dict[str, str]) -> str | None:
    searched = [record for record in records if record["settings"]["eps"] == "min"]
    if len(searched) < 2:
        return None
    from trompe.report.figures import Curve, curves, smallest_eps_curve

    highest = max(record["eps"] for record in searched)
    lines: dict[str, Curve] = {}
    for detector, name in names.items():
        own = [
            (r["eps"], v["fooled"])
            for r in searched
            for v in r["verdicts"]
            if v["detector"] == detector and not v["already_met"]
        ]
        lines[name] = smallest_eps_curve(own, highest)
    return curves("The smallest ε", lines, "ε, at most", "fooled")


def _pictures(record: dict[str, Any], names: dict[str, str]) -> list[tuple[str, str]]:
    try:
        attacked = load_image(record["path"].with_suffix(".png"))
    except TrompeError:
        return []
    pictures: list[tuple[str, Image]] = []
    clean = clean_image(record["path"].parent / (record["input"] or ""), record["picture"])
    if clean is not None:
        pictures.append(
            ("clean, as the surrogate sees it", with_boxes(clean, Scene.from_dict(record["scene"])))
        )
        pictures.append(("perturbation, magnified", magnified_difference(clean, attacked)))
    for verdict in record["verdicts"]:
        caption = f"attacked, as {names[verdict['detector']]} sees it"
        pictures.append((caption, with_boxes(attacked, Scene.from_dict(verdict["scene"]))))
    return [(caption, photograph(image)) for caption, image in pictures]


def clean_image(path: Path, picture: str) -> Image | None:
    """None where the original has moved or changed since the attack."""
    try:
        image = load_image(path)
    except TrompeError:
        return None
    return image if pixel_digest(image) == picture else None
