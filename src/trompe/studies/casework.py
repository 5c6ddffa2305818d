"""A case's rows: every method, budget and victim, from what its record holds or can make."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from trompe.errors import TrompeError
from trompe.loops.method import Budget
from trompe.perturbers import OnStep
from trompe.studies.arms import Arm
from trompe.studies.bench import Bench
from trompe.studies.draw import StudyCase
from trompe.studies.record import Attack, CaseRecord, scene_key
from trompe.studies.rows import blank_row, clean_row, result_fields
from trompe.studies.store import Row, Store
from trompe.values.plan import Plan
from trompe.verdict import Verdict, Victim, judge


def work_on(
    bench: Bench, store: Store, cases: Sequence[StudyCase], on_step: OnStep | None = None
) -> list[str]:
    """Finish these cases and store them. Returns what went wrong, if anything did."""
    records = [CaseRecord(store, case, on_step) for case in cases]
    if len(records) > 1:
        for arm in bench.arms:
            _attack_together(arm, [record for record in records if record.entry.case])
    return [problem for record in records for problem in _finish(bench, record)]


def _attack_together(arm: Arm, records: list[CaseRecord]) -> None:
    """Fill the records in batches. A failure is left for the case itself to meet, and record."""
    for eps in arm.budgets:
        if eps == "min" or arm.method.evades:
            continue
        with suppress(TrompeError):
            due = [r for r in records if r.stored_attack(arm, r.plan(arm), eps) is None]
            if due:
                batch = [r.image for r in due], [r.case for r in due], [r.plan(arm) for r in due]
                attempts = arm.method.attacker.perturb(*batch, eps)
                for record, attempt in zip(due, attempts, strict=True):
                    record.keep(arm, attempt)


def _finish(bench: Bench, record: CaseRecord) -> list[str]:
    try:
        clean = [row for victim in bench.victims if (row := _clean_row(record, victim))]
        rows = [
            _row(bench, record, arm, eps, victim)
            for arm in bench.arms
            for eps in arm.budgets
            for victim in bench.victims
        ]
        record.conclude(bench.key, rows, clean)
    finally:
        record.save()
    return list(dict.fromkeys(row["error"] for row in rows if row["status"] == "failed"))


def _clean_row(record: CaseRecord, victim: Victim) -> Row | None:
    if (picture := record.entry.picture) is None:
        return None
    try:
        scene, findings = record.scene(victim.detector, picture), record.findings(victim, picture)
    except TrompeError:
        return None  # `_row` meets the same failure, and says what it is
    return clean_row(victim, scene, findings, scene_key(victim.detector, picture))


def _row(bench: Bench, record: CaseRecord, arm: Arm, eps: Budget, victim: Victim) -> Row:
    row = blank_row(record.entry, arm.name, eps, victim.detector.name)
    try:
        if record.entry.picture:
            record.findings(victim, record.entry.picture)
        return row | _result(bench, record, arm, eps, victim) if record.entry.case else row
    except TrompeError as error:
        return row | {"status": "failed", "error": str(error)}


def _result(bench: Bench, record: CaseRecord, arm: Arm, eps: Budget, victim: Victim) -> Row:
    known = arm.method.attacker.context
    spent: list[Attack] = []

    def attack(plan: Plan, budget: int) -> Attack:
        spent.append(record.attack(arm, plan, budget))
        return spent[-1] | {"plan": plan}

    on_victim = partial(_verdicts, record, [victim])
    on_surrogates = partial(_verdicts, record, [Victim(d, known) for d in bench.surrogates])
    outcome = arm.method.run(record.case, record.plan(arm), eps, attack, on_victim, on_surrogates)
    (verdict,) = on_victim(outcome.attempt)
    key = scene_key(victim.detector, outcome.attempt["picture"])
    return result_fields(record.case, outcome, verdict, spent, known, victim.context, key)


def _verdicts(record: CaseRecord, victims: Sequence[Victim], made: Attack) -> list[Verdict]:
    return [
        judge(
            victim,
            made["plan"],
            record.scene(victim.detector, record.case.picture),
            record.scene(victim.detector, made["picture"]),
            record.findings(victim, made["picture"]),
        )
        for victim in victims
    ]
