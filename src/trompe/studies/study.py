"""A study, loaded: the engine's path mapped over its methods, budgets and victims."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trompe.detectors.load import load_detector
from trompe.engine.result import versions
from trompe.engine.run import Method, run, run_ahead
from trompe.engine.setup import Setup
from trompe.engine.store import Record, scene_key
from trompe.engine.verdict import VERDICT_REVISION, Victim
from trompe.errors import TrompeError, explained, suggestion
from trompe.planners import DEFAULT_PLANNER
from trompe.plugins.loading import Spec
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.studies.cases import StudyCase
from trompe.studies.config import MethodTable, StudyFile, checked_study, read_study, with_names
from trompe.studies.folder import Folder, Row
from trompe.values.boxes import areas
from trompe.values.request import Budget


class Study:
    """`key` holds all that decides a case's rows. `objects` are what some names stand for."""

    def __init__(
        self,
        file: StudyFile,
        base: Path,
        device: str | None = None,
        objects: Mapping[str, Any] | None = None,
    ) -> None:
        self.file, self.objects = file, dict(objects or {})
        shared = self._resolved(
            file.model_dump(include={"context", "defender_context", "eta", "seed"})
        )
        named = self.objects.keys() & {*file.surrogates, *file.victims}
        loaded = {
            name: load_detector(self.objects[name], device=device).named(name) for name in named
        }
        self.setup = setup = Setup(
            file.surrogates, file.victims, **shared, device=device, base=base, loaded=loaded
        )
        defences = (self.objects.get(name, name) for name in ["clique", *file.defences])
        for name in dict.fromkeys(map(setup.defend, defences)):
            if left := [v.detector.name for v in setup.victims if name not in v.defences]:
                note = f"{name} has no calibration for {', '.join(left)}, so is not tried there."
                setup.notes.append(note)
        self.methods = [
            (name, self._method(name, table, eps))
            for name, table in zip(method_names(file), file.methods, strict=True)
            for eps in table.eps or file.eps
        ]
        for request in file.requests:
            setup.check_request(request.request)
        for figure in file.published:
            if (figure.method, figure.eps) not in [(name, m.eps) for name, m in self.methods]:
                raise TrompeError(
                    f'[[published]] has "{figure.method}" at ε = {figure.eps}, which is not run'
                    + suggestion(figure.method, dict(self.methods))
                )
        self.key = digest(
            [(name, m.eps, m.attacker.plan_key, m.attacker.attack_key) for name, m in self.methods],
            [(table.retries, table.queries, table.evade) for table in file.methods],
            [(victim.detector.name, victim.detector.key) for victim in setup.victims],
            [[(name, d.fingerprint) for name, d in v.defences.items()] for v in setup.victims],
            setup.checked.digest,
            VERDICT_REVISION,
        )

    def _resolved(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {k: self.objects.get(v, v) if isinstance(v, str) else v for k, v in settings.items()}

    def _method(self, name: str, table: MethodTable, eps: Budget) -> Method:
        with explained(f"the method {name}"):
            first, *others = self.setup.victims
            if table.evade and (others or table.evade not in first.defences):
                raise TrompeError(
                    f"evade takes one victim, and one of its defences: {', '.join(first.defences)}"
                )
            settings = table.model_dump(include=MethodTable.model_fields.keys() - {"name", "eps"})
            settings = self._resolved(settings) | {"evade": table.evade}
            return self.setup.method(
                eps, options=self._resolved(table.model_extra or {}), **settings
            )

    def manifest(self, shards: int = 1) -> dict[str, Any]:
        described = (
            {"name": name, "eps": [m.eps]}
            | {role: getattr(m.attacker, role).describe() for role in ("planner", "perturber")}
            for name, m in self.methods
        )
        return {
            "title": self.file.title,
            "key": self.key,
            "shards": shards,
            "study": self.file.model_dump(mode="json", exclude_none=True),
            "labels": list(self.setup.checked.labels),
            "surrogates": [source.describe() for source in self.setup.sources],
            "victims": [victim.detector.describe() for victim in self.setup.victims],
            "methods": list(described),
            "contexts": {"attacker": self.setup.known.name, "defender": self.setup.checked.name},
            "notes": self.setup.notes,
            "versions": versions(),
        }

    def work_on(self, folder: Folder, cases: Sequence[StudyCase]) -> list[str]:
        """Finish these cases and store them. Returns what went wrong, if anything did."""
        records = [(entry, entry.record(folder)) for entry in cases]
        for _, method in self.methods:
            run_ahead([record for entry, record in records if entry.case], method)
        problems, victims = [], self.setup.victims
        for entry, record in records:
            try:
                clean = [_clean_row(record, victim) for victim in victims]
                rows = [
                    self._row(entry, record, name, method, victim, before.get("error"))
                    for name, method in self.methods
                    for victim, before in zip(victims, clean, strict=True)
                ]
                clean = [row for row in clean if "error" not in row]
                record.held["judged"][self.key] = {"rows": rows, "clean": clean}
            finally:
                record.save()
            problems += [row["error"] for row in rows if row["status"] == "failed"]
        return list(dict.fromkeys(problems))

    def _row(
        self,
        entry: StudyCase,
        record: Record,
        name: str,
        method: Method,
        victim: Victim,
        error: Any,
    ) -> Row:
        """A line of results.jsonl. `error` is what the victim made of the clean image, if any."""
        row: Row = {"case": entry.id, "request": entry.title, "target": entry.request.target}
        row |= {"method": name, "eps": method.eps, "victim": victim.detector.name}
        row |= {"status": "failed", "error": None, "attacked": None}
        row |= dict.fromkeys(("hit", "appeared", "fooled", "unnoticed"), False)
        if error:
            return row | {"error": error if entry.picture else entry.problem}
        if not entry.case:
            return row | {"status": "unattackable", "error": entry.problem}
        try:
            attempt, (verdict,) = run(record, method, [victim])
            row |= record.likeness(attempt.picture)
        except TrompeError as failure:
            return row | {"error": str(failure)}
        row |= {key: value for key, value in verdict.to_dict().items() if key != "detector"}
        row |= {
            key: getattr(attempt, key) for key in ("found_minimum", "queries", "steps", "seconds")
        }
        return row | {
            "status": "done",
            "attacked": f"images/{attempt.picture}.png",
            "plan": attempt.plan.to_dict(),
            "area": float(areas(attempt.plan.boxes[attempt.plan.victims]).mean()),
            "single_flagged": self.setup.flags_single(entry.case),
            "eps_used": attempt.eps,
            "scene_key": scene_key(victim.detector, attempt.picture),
        }


def load_study(given: PathLike | Mapping[str, Any], device: str | None) -> Study:
    """The paths of a file are relative to it, and those of a dict to the working folder."""
    if not isinstance(given, Mapping):
        return Study(read_study(Path(given)), Path(given).parent, device)
    objects: dict[str, Any] = {}
    return Study(checked_study(with_names(given, objects), "the study"), Path(), device, objects)


def _clean_row(record: Record, victim: Victim) -> Row:
    try:
        scene = record.scene(victim.detector, record.picture)
        findings = record.findings(victim, record.picture)
    except TrompeError as error:
        return {"error": str(error)}
    return {
        "victim": victim.detector.name,
        "scene": scene.keeping(victim.context.labels).to_dict(),
        "defences": {name: asdict(finding) for name, finding in findings.items()},
        "scene_key": scene_key(victim.detector, record.picture),
    }


def method_names(file: StudyFile) -> list[str]:
    """`planner+perturber`, with the options where two would otherwise be alike.

    Tables that are named alike are one method, as long as their budgets differ.
    """
    short = [t.name or f"{t.planner or DEFAULT_PLANNER}+{t.perturber}" for t in file.methods]
    names, cells = [], Counter[tuple[str, Budget]]()
    for name, table in zip(short, file.methods, strict=True):
        unnamed = {"name", "planner", "perturber", "eps"}
        options = table.model_dump(exclude=unnamed, exclude_defaults=True)
        names.append(name if short.count(name) == 1 or table.name else str(Spec(name, options)))
        cells.update((names[-1], eps) for eps in table.eps or file.eps)
    if repeated := [name for (name, _), count in cells.items() if count > 1]:
        raise TrompeError(f'two [[methods]] are both "{repeated[0]}"; give each a name')
    return names
