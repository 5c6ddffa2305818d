"""The page for a folder of `attack` results."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trompe.engine.result import read_result
from trompe.engine.verdict import headline
from trompe.errors import TrompeError
from trompe.report.page import photograph, write_page
from trompe.report.sentences import check_strength
from trompe.report.table import Table
from trompe.storage.digests import digest
from trompe.storage.privacy import readable_names
from trompe.studies.stats import Rate
from trompe.values.drawing import magnified_difference, with_boxes
from trompe.values.images import Image, load_image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.request import Request
from trompe.values.scene import Scene

_MOST_PICTURED = 40
_MEANINGS = (
    "Hit: the victim reports what was asked. Fooled: that passes the clique check too. Unnoticed: "
    "it passes every check. False alarms: clean images that some check flags. In brackets: the 95% "
    "interval and the sample size."
)


def write_attack_page(folder: Path, problems: Sequence[str] = (), intro: str = "") -> Path:
    """`problems` are the images that gave no result, which leave nothing in the folder."""
    stored = ((path, read_result(path)) for path in sorted(folder.glob("*.json")))
    found = [{**record, "path": path} for path, record in stored if record]
    records = [record for record in found if "verdicts" in record]
    problems = [*problems, *(f"{r['input']} was cut short" for r in found if "verdicts" not in r)]
    if not records and not problems:
        raise TrompeError(f"{folder} holds no study and no results of trompe attack")
    names = readable_names(
        list(dict.fromkeys(v["detector"] for r in records for v in r["verdicts"]))
    )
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
        headline=headline,
        problems=problems,
        summary=summary(records),
        strength=strength(records),
        curve=_smallest_budgets(records),
    )


def _runs(records: Sequence[dict[str, Any]]) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Verdicts by victim and by attack. Unlike runs are never pooled, and named by what differs."""
    names = readable_names(list({v["detector"] for record in records for v in record["verdicts"]}))
    alike = defaultdict(list)
    for record in records:
        method = "+".join(record["settings"][role]["name"] for role in ("planner", "perturber"))
        for position, verdict in enumerate(record["verdicts"]):
            key = names[verdict["detector"]], f"{method}, ε = {record['settings']['eps']}"
            alike[key].append(
                (verdict | {k: record[k] for k in ("eps", "picture")}, _facets(record, position))
            )
    runs = defaultdict(list)
    for (victim, title), entries in alike.items():
        shared = set.intersection(*(set(facets) for _, facets in entries))
        for verdict, facets in entries:
            differences = [facet for facet in facets[1:] if facet not in shared]
            runs[victim, ", ".join([f"{facets[0]}: {title}", *differences])].append(verdict)
    return runs


def _facets(record: dict[str, Any], victim: int) -> list[str]:
    """The kind of request, then each setting that bears on a rate, in words."""
    settings, request = record["settings"], Request(**record["request"])
    deeds = {"R1": "relabel", "R2": "add", "R3": f"exactly {len(request.targets)}"}
    facets = [deeds.get(request.kind, str(request) if request.object is None else "hide one")]
    facets += [f"{k}={v}" for role in ("planner", "perturber") for k, v in settings[role].items()]
    facets += [
        f"{key}={settings[key]}"
        for key in ("pspm", "evade", "retries", "queries")
        if settings.get(key)
    ]
    named = [("surrogate", one) for one in settings["surrogates"]]
    named += [(key, settings[key]) for key in ("context", "defender_context") if key in settings]
    for role, one in [*named, ("victim", settings["victims"][victim])]:
        (name,) = readable_names([one["name"]]).values()
        facets.append(f"{role} {name} ({digest(one | {'name': None})[:4]})")
    return facets + [f"against {name}" for name in record["verdicts"][victim]["defences"]]


def summary(records: Sequence[dict[str, Any]]) -> Table:
    rows = []
    for names, verdicts in _runs(records).items():
        counted = [verdict for verdict in verdicts if not verdict["already_met"]]
        followed = sum(verdict["followed"] for verdict in verdicts) / len(verdicts)
        keys = ("unnoticed", "fooled", "hit")
        unnoticed, *rates = (Rate.of(verdict[key] for verdict in counted) for key in keys)
        alarms = Rate.of(
            {v["picture"]: v["false_alarm"] for v in verdicts if "false_alarm" in v}.values()
        )
        rows.append(
            [*names, unnoticed, alarms, *rates, f"{followed:.0%}", len(verdicts) - len(counted)]
        )
    header = ["victim", "attack", "unnoticed", "false alarms", "fooled", "hit", "plan followed"]
    return Table("Summary", [*header, "met already"], rows, _MEANINGS)


def strength(records: Sequence[dict[str, Any]]) -> str:
    clean = {record["picture"]: record["check"]["clean_flagged"] for record in records}
    singles = (r["check"]["single_flagged"] for r in records if "target" in r["request"])
    checks = {
        repr(r["settings"].get("defender_context", r["settings"]["context"])) for r in records
    }
    return check_strength(Rate.of(clean.values()), Rate.of(singles)) if len(checks) == 1 else ""


def _smallest_budgets(records: Sequence[dict[str, Any]]) -> str | None:
    searched = [record for record in records if record["settings"]["eps"] == "min"]
    if len(searched) < 2:
        return None
    from trompe.report.figures import curves, smallest_eps_curve

    highest, lines = max(record["eps"] for record in searched), {}
    for (victim, title), verdicts in _runs(searched).items():
        own = [(v["eps"], v["fooled"]) for v in verdicts if not v["already_met"]]
        lines[f"{victim}, {title}"] = smallest_eps_curve(own, highest)
    return str(curves("The smallest ε", lines, "ε, at most", "fooled"))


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
