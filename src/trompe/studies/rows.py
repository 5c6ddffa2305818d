"""The rows of results.jsonl."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from trompe.cases import Case
from trompe.context import Context
from trompe.defences.finding import Finding
from trompe.loops.method import Outcome
from trompe.planners import start_plan
from trompe.studies.draw import StudyCase
from trompe.studies.stats import Rate
from trompe.studies.store import Row
from trompe.values.boxes import areas
from trompe.values.scene import Scene
from trompe.verdict import Verdict, Victim


def blank_row(entry: StudyCase, method: str, eps: object, victim: str) -> Row:
    """As it stands for a case that cannot be attacked."""
    request = entry.case.request if entry.case else entry.asked
    return {
        "case": entry.id,
        "request": entry.title,
        "target": request.to_dict().get("target"),
        "method": method,
        "eps": eps,
        "victim": victim,
        "status": "unattackable" if entry.picture else "failed",
        "error": entry.problem,
        "hit": False,
        "fooled": False,
        "attacked": None,
    }


def result_fields(
    case: Case,
    outcome: Outcome[dict[str, Any]],
    verdict: Verdict,
    spent: Sequence[Mapping[str, Any]],
    known: Context,
    checked: Context,
    scene_key: str,
) -> Row:
    made = outcome.attempt
    plan = made["plan"]
    single = [
        label
        for label in start_plan(case.scene, case.request, known).labels
        if label in checked.labels
    ]
    fields = verdict.to_dict()
    del fields["detector"]
    return fields | {
        "status": "done",
        "error": None,
        "attacked": f"images/{made['picture']}.png",
        "plan": plan.to_dict(),
        "area": float(areas(plan.boxes[plan.victims]).mean()),
        "single_flagged": not checked.cooccurrence.is_consistent(single),
        "eps_used": made["eps"],
        "found_minimum": outcome.found_minimum,
        "queries": outcome.queries,
        "steps": sum(attack["steps"] for attack in spent),
        "seconds": sum(attack["seconds"] for attack in spent),
        "scene_key": scene_key,
    }


def clean_row(victim: Victim, scene: Scene, findings: Mapping[str, Finding], scene_key: str) -> Row:
    return {
        "victim": victim.detector.name,
        "scene": scene.keeping(victim.context.labels).to_dict(),
        "defences": {name: asdict(finding) for name, finding in findings.items()},
        "scene_key": scene_key,
    }


def counts(row: Row) -> bool:
    """Whether the row is in a rate's denominator."""
    return bool(row["status"] == "done" and not row["already_met"])


def grouped(rows: Iterable[Row], *keys: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def fooled(rows: Iterable[Row], key: str = "fooled") -> Rate:
    return Rate.of(row[key] for row in rows if counts(row))
