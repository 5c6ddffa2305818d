"""An audit's figures: summary.json."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from trompe.engine.result import versions
from trompe.errors import TrompeError
from trompe.storage.files import check_version, read_json
from trompe.studies.accuracy import CLEAN, accuracies, recalled
from trompe.studies.folder import Folder, Row
from trompe.studies.results import Results, counts, fooled, grouped
from trompe.studies.stats import Rate
from trompe.values.labels import Labels
from trompe.values.scene import Scene

AUDIT_KIND, AUDIT_VERSION = "trompe audit", 2
OWN, TRANSFER = "whitebox", "transfer"  # the studies, by their folders
REQUESTS = ("relabel", "hide")

Found = list[tuple[str, bool]]


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder if folder.is_file() else folder / "summary.json"
    summary = read_json(path)
    if not isinstance(summary, dict) or summary.get("kind") != AUDIT_KIND:
        raise TrompeError(f"{path} is not the summary of an audit; name a folder of trompe audit")
    check_version(summary.get("version"), AUDIT_VERSION, path)
    for rung in (rung for study in summary["studies"].values() for rung in study["ladder"]):
        rung.setdefault("hit", rung["fooled"])  # version 1 kept only the hits that passed the check
    return summary


def summarise(
    folder: Path,
    parts: Sequence[str],
    about: Mapping[str, Any],
    clean: Mapping[str, Any],
    labels: Labels,
) -> dict[str, Any]:
    studies = {part: _study(Results.read(Folder(folder / part)), labels) for part in parts}
    recalls = [_recall(entry["objects"]) for entry in clean.values() if entry["objects"]]
    return {
        "kind": AUDIT_KIND,
        "version": AUDIT_VERSION,
        **about,
        "clean_recall": _mean_share(recalls),
        "studies": studies,
        "versions": versions(),
        "clean_images": dict(clean),
    }


def _mean_share(shares: Sequence[float]) -> dict[str, Any]:
    """Wilson's interval also holds for a mean of shares, which vary no more than 0s and 1s."""
    return Rate(sum(shares), len(shares)).to_dict()


def _recall(found: Found) -> float:
    return mean(bool(hit) for _, hit in found)


def _study(results: Results, labels: Labels) -> dict[str, Any]:
    found: dict[tuple[str, str, Any], Found] = defaultdict(list)
    by_image: dict[str, dict[str, float]] = defaultdict(dict)
    for case, rows, clean, _ in results.whole():
        if not clean or not case["annotations"] or any(row["status"] == "failed" for row in rows):
            continue
        before = recalled(case["annotations"], Scene.from_dict(clean[0]["scene"]))
        found[case["group"], *CLEAN] += before
        shares = []
        for row in rows:
            after = (
                recalled(case["annotations"], Scene.from_dict(row["scene"]))
                if row["attacked"]
                else before
            )
            found[case["group"], row["method"], row["eps"]] += after
            shares += [_recall(after)] if after and row["method"] != "noise" else []
        if shares:
            by_image[case["picture"]][case["group"]] = mean(shares)
    images = {
        picture: mean(own.values())
        for picture, own in by_image.items()
        if len(own) == len(REQUESTS)
    }
    # Of what is reported: an attack that only just hides an object leaves its rank as it was.
    threshold = results.manifest["victims"][0]["threshold"]
    maps = {
        (request, method, eps): a
        for (request, _, method, eps), a in accuracies(results, threshold).items()
    }

    def measures(key: tuple[str, str, Any]) -> dict[str, Any]:
        by_label = grouped(
            ({"label": labels.spelling(name), "hit": hit} for name, hit in found[key]), "label"
        )
        return {
            "map": maps[key].map if key in maps else None,
            "recall": Rate.of(hit for _, hit in found[key]).to_dict(),
            "recall_by_label": {
                label: Rate.of(r["hit"] for r in own).to_dict()
                for (label,), own in by_label.items()
            },
        }

    cells = grouped(results.rows, "request", "method", "eps")
    ladder = [
        {
            "request": key[0],
            "method": key[1],
            "eps": key[2],
            "hit": fooled(rows, "hit").to_dict(),
            "fooled": fooled(rows).to_dict(),
            **measures(key),
        }
        for key, rows in cells.items()
    ]
    return {
        "cases": len(results.cases),
        "not_attacked": len(
            {row["case"] for row in results.rows if row["status"] == "unattackable"}
        ),
        "failed": len({row["case"] for row in results.failures}),
        "clean": {request: measures((request, *CLEAN)) for request, _, _ in cells},
        "ladder": ladder,
        "median_eps": {request: _median_eps(ladder, request) for request in REQUESTS},
        "defences": _defences(results),
        "single_plans_caught": Rate.of(
            {
                r["case"]: r["single_flagged"]
                for r in results.rows
                if counts(r) and r["request"] == "relabel"
            }.values()
        ).to_dict(),
        "recall_under_attack": _mean_share(list(images.values())),
        "recall_under_attack_by_image": images,
    }


def _median_eps(ladder: Iterable[Mapping[str, Any]], request: str) -> int | None:
    """The first rung at which half of the attacks meet their request, caught or not."""
    rungs = (r for r in ladder if (r["request"], r["method"]) == (request, "attack"))
    return min((rung["eps"] for rung in rungs if (rung["hit"]["rate"] or 0) >= 0.5), default=None)


def _defences(results: Results) -> dict[str, Any]:
    def flagged(rows: Iterable[Row], name: str) -> dict[str, Any]:
        return Rate.of(row["defences"][name]["flagged"] for row in rows).to_dict()

    clean = list({row["picture"]: row for row in results.clean}.values())
    # One success a case, the faintest: the same attack at several ε is not several samples.
    hits = [row for row in results.rows if counts(row) and row["hit"] and row["method"] == "attack"]
    faintest = [min(own, key=lambda row: row["eps"]) for own in grouped(hits, "case").values()]
    return {
        name: {
            "false_alarms": flagged(clean, name),
            **{
                request: flagged((r for r in faintest if r["request"] == request), name)
                for request in REQUESTS
            },
        }
        for name in (clean[0]["defences"] if clean else ())
    }
