"""What every audit does, and how its summary is read back. Nothing here is the user's to tune."""

from pathlib import Path
from typing import Any

from trompe.errors import TrompeError
from trompe.storage.files import check_version, read_json

AUDIT_KIND, AUDIT_VERSION = "trompe audit", 2
PROTOCOL = 2  # raised whenever the cascade changes, as audits of two protocols do not compare

LADDER = (1, 2, 4, 8, 16)
STUBBORN_EPS = 4  # what a gradient leaves at this ε also meets the attacks that need none
PROBE_EVERY, PROBE_EPS = 16, 8  # and so does one photograph in this many, whatever is left of it
PLAN_EVERY = 4  # one photograph in this many is also relabelled so as to go unnoticed
QUERIES = (500, 150, 50, 15)  # the first, unless a slow detector and a deadline forbid it
DRAWS = 5  # of a randomised detector

# Who attacks. Each can do all that those after it can.
MODEL, QUERIER, STRANGER, NOISE = ATTACKERS = ("model", "queries", "transfer", "noise")


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder if folder.is_file() else folder / "summary.json"
    summary = read_json(path)
    if not isinstance(summary, dict) or summary.get("kind") != AUDIT_KIND:
        raise TrompeError(f"{path} is not the summary of an audit; name a folder of trompe audit")
    check_version(summary.get("version"), AUDIT_VERSION, path)
    return summary if summary["version"] > 1 else _migrated(summary)


def _migrated(summary: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held a study for each attacker, and no worst case. It keeps those too."""
    part, study = next(iter(summary["studies"].items()))
    for entry in summary["clean_images"].values():
        entry |= {"found": sum(hit for _, hit in entry["objects"]), "count": len(entry["objects"])}
    recalls = study["recall_under_attack_by_image"]
    return summary | {
        "protocol": {"version": 1, "gradient": part == "whitebox"},
        "doubts": [],
        "attacked_images": {picture: {"recall": share} for picture, share in recalls.items()},
    }
