"""All the work on one case, doing only what its record does not hold yet."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

from trompe.attacker import Attempt
from trompe.defences.finding import Finding
from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.files import digest
from trompe.images import Image, load_image, pixel_digest, save_image
from trompe.perturbers import OnStep
from trompe.plan import Plan
from trompe.scene import Object, Scene
from trompe.studies.bench import Arm, Bench
from trompe.studies.draw import StudyCase
from trompe.studies.rows import blank_row, clean_row, result_fields
from trompe.studies.store import Row, Store
from trompe.verdict import Verdict, Victim, judge

FAINT_SCORE = 0.05  # mAP needs more than the detector would report
_MOST_FAINT = 100
_SAVE_AFTER = 2.0  # seconds of unsaved work

Attack = dict[str, Any]  # plan, picture, eps, steps, seconds


def work_on(
    bench: Bench, store: Store, cases: Sequence[StudyCase], on_step: OnStep | None = None
) -> list[str]:
    """Finish these cases and store them. Returns what went wrong, if anything did."""
    works = [_Work(bench, store, case, on_step) for case in cases]
    if len(works) > 1:
        for arm in bench.arms:
            _attack_together(arm, [work for work in works if work.entry.case])
    return [problem for work in works for problem in work.finish()]


def _attack_together(arm: Arm, works: list["_Work"]) -> None:
    """Fill the records in batches. A failure is left for the case itself to meet, and record."""
    for eps in (eps for eps in arm.budgets if eps != "min" and not arm.method.evades):
        try:
            due = [work for work in works if work.stored_attack(arm, work.plan(arm), eps) is None]
            if due:
                batch = [w.image for w in due], [w.case for w in due], [w.plan(arm) for w in due]
                for work, attempt in zip(
                    due, arm.method.attacker.perturb(*batch, eps), strict=True
                ):
                    work.keep(arm, attempt)
        except TrompeError:
            return


class _Work:
    def __init__(
        self, bench: Bench, store: Store, entry: StudyCase, on_step: OnStep | None
    ) -> None:
        self.bench, self.store, self.entry, self.on_step = bench, store, entry, on_step
        self.case: Any = entry.case
        self.record = store.record(entry.id)
        self._saved_at = time.monotonic()
        self._latest: tuple[str, Image] | None = None

    @cached_property
    def image(self) -> Image:
        image = load_image(self.entry.path)
        if pixel_digest(image) != self.entry.picture:
            raise TrompeError(f"{self.entry.path} changed while the study ran")
        return image

    def finish(self) -> list[str]:
        try:
            clean = [self._clean_row(victim) for victim in self.bench.victims]
            rows = [
                row
                for arm in self.bench.arms
                for eps in arm.budgets
                for row in self._rows(arm, eps)
            ]
            self.record["judged"][self.bench.key] = {
                "rows": rows,
                "clean": [row for row in clean if row],
            }
        finally:
            self.store.save(self.entry.id, self.record)
        return list(dict.fromkeys(row["error"] for row in rows if row["status"] == "failed"))

    def _clean_row(self, victim: Victim) -> Row | None:
        if self.entry.picture is None:
            return None
        try:
            scene = self._scene(victim.detector, self.entry.picture)
            findings = self._findings(victim, self.entry.picture, scene)
        except TrompeError:
            return None  # the case's own rows meet the same failure, and say what it is
        key = digest(self.entry.picture, victim.detector.fingerprint)
        return clean_row(victim, scene, findings, key)

    def _rows(self, arm: Arm, eps: Any) -> list[Row]:
        rows = []
        for victim in self.bench.victims:
            row = blank_row(self.entry, arm.name, eps, victim.detector.name)
            if self.case is not None:
                try:
                    row |= self._result(arm, eps, victim)
                except TrompeError as error:
                    row |= {"status": "failed", "error": str(error)}
            rows.append(row)
        return rows

    def _result(self, arm: Arm, eps: Any, victim: Victim) -> Row:
        attacker = arm.method.attacker
        own = [Victim(detector, attacker.context) for detector in self.bench.surrogates]
        spent: list[Attack] = []

        def attack(plan: Plan, budget: int) -> Attack:
            made = self.stored_attack(arm, plan, budget)
            if made is None:
                made = self.keep(
                    arm,
                    attacker.perturb([self.image], [self.case], [plan], budget, self.on_step)[0],
                )
            spent.append(made)
            return {**made, "plan": plan}

        on_victim, on_own = partial(self._verdicts, [victim]), partial(self._verdicts, own)
        outcome = arm.method.run(self.case, self.plan(arm), eps, attack, on_victim, on_own)
        (verdict,) = on_victim(outcome.attempt)
        key = digest(outcome.attempt["picture"], victim.detector.fingerprint)
        return result_fields(
            self.case, outcome, verdict, spent, attacker.context, victim.context, key
        )

    def plan(self, arm: Arm) -> Plan:
        plans = self.record["plans"]
        if arm.plan_key not in plans:
            plans[arm.plan_key] = arm.method.attacker.plan(self.case).to_dict()
        return Plan.from_dict(plans[arm.plan_key])

    def _attack_key(self, arm: Arm, plan: Plan, eps: int) -> str:
        # By what the plan asks, so that two planners that agree share one attack.
        return digest(
            arm.attack_key,
            [(o.label, o.role, [round(v, 2) for v in o.box]) for o in plan.objects],
            eps,
        )

    def stored_attack(self, arm: Arm, plan: Plan, eps: int) -> Attack | None:
        made = self.record["attacks"].get(self._attack_key(arm, plan, eps))
        return made if made and self.store.image_path(made["picture"]).exists() else None

    def keep(self, arm: Arm, attempt: Attempt) -> Attack:
        picture = pixel_digest(attempt.image)
        save_image(self.store.image_path(picture), attempt.image)
        self._latest = picture, attempt.image
        made = {
            "picture": picture,
            "eps": attempt.eps,
            "steps": attempt.steps,
            "seconds": attempt.seconds,
        }
        self.record["attacks"][self._attack_key(arm, attempt.plan, attempt.eps)] = made
        if time.monotonic() - self._saved_at > _SAVE_AFTER:
            self.store.save(self.entry.id, self.record)
            self._saved_at = time.monotonic()
        return made

    def _verdicts(self, victims: Sequence[Victim], made: Attack) -> list[Verdict]:
        verdicts = []
        for victim in victims:
            clean, scene = (
                self._scene(victim.detector, p) for p in (self.case.picture, made["picture"])
            )
            findings = self._findings(victim, made["picture"], scene)
            verdicts.append(judge(victim, made["plan"], clean, scene, findings))
        return verdicts

    def _pixels(self, picture: str) -> Image:
        if picture == self.entry.picture:
            return self.image
        if self._latest is None or self._latest[0] != picture:
            self._latest = picture, load_image(self.store.image_path(picture))
        return self._latest[1]

    def _scene(self, detector: Detector, picture: str) -> Scene:
        """One inference serves the verdict and mAP: NMS keeps the same boxes at any threshold."""
        scenes, key = self.record["scenes"], digest(picture, detector.fingerprint)
        if key not in scenes:
            if self.on_step:
                self.on_step(0, 0)
            faint = detector.detect(self._pixels(picture), min(FAINT_SCORE, detector.threshold))
            kept = [
                o
                for at, o in enumerate(faint.objects)
                if at < _MOST_FAINT or o.score >= detector.threshold
            ]
            scenes[key] = [faint.width, faint.height, [[o.label, o.box, o.score] for o in kept]]
        width, height, objects = scenes[key]
        return Scene(
            width, height, tuple(Object(*o) for o in objects if o[2] >= detector.threshold)
        )

    def _findings(self, victim: Victim, picture: str, scene: Scene) -> dict[str, Finding]:
        findings = {}
        for name, defence in victim.defences.items():
            key = digest(picture, defence.fingerprint)
            if key not in self.record["findings"]:
                image = self._pixels(picture) if defence.needs_image else None
                self.record["findings"][key] = asdict(defence(scene, image))
            findings[name] = Finding(**self.record["findings"][key])
        return findings
