"""One case's plans, attacks, scenes and findings. Each is made once, and stored by its causes."""

import time
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from trompe.attacker import Attempt
from trompe.cases import Case
from trompe.defences.finding import Finding
from trompe.detectors.base import Detector
from trompe.errors import TrompeError
from trompe.perturbers import OnStep
from trompe.storage.digests import digest
from trompe.studies.arms import Arm
from trompe.studies.draw import StudyCase
from trompe.studies.store import Row, Store
from trompe.values.images import Image, load_image, pixel_digest, save_image
from trompe.values.plan import Plan
from trompe.values.scene import Object, Scene
from trompe.verdict import Victim

_FAINT_SCORE = 0.05  # mAP needs more than the detector would report
_MOST_FAINT = 100
_SAVE_AFTER = 2.0  # seconds of unsaved work

Attack = dict[str, Any]  # picture, eps, steps, seconds


def scene_key(detector: Detector, picture: str) -> str:
    return digest(picture, detector.fingerprint)


class CaseRecord:
    def __init__(self, store: Store, entry: StudyCase, on_step: OnStep | None = None) -> None:
        self.store, self.entry, self.on_step = store, entry, on_step
        self._held = store.record(entry.id)
        self._saved_at = time.monotonic()
        self._latest: tuple[str, Image] | None = None
        self._failures: dict[str, str] = {}  # so that each victim does not wait for the same one

    @property
    def case(self) -> Case:
        assert self.entry.case is not None
        return self.entry.case

    @cached_property
    def image(self) -> Image:
        return _unchanged(self.entry.path, self.entry.picture, "run again")

    def plan(self, arm: Arm) -> Plan:
        plans = self._held["plans"]
        if arm.plan_key not in plans:
            plans[arm.plan_key] = arm.method.attacker.plan(self.case).to_dict()
        return Plan.from_dict(plans[arm.plan_key])

    def budgets_left(self, arm: Arm) -> list[Any]:
        """Those that have no attack yet. A search that has begun is taken to be done."""
        if arm.plan_key not in self._held["plans"]:
            return list(arm.budgets)
        plan = self.plan(arm)
        return [e for e in arm.budgets if not self.stored_attack(arm, plan, 1 if e == "min" else e)]

    def stored_attack(self, arm: Arm, plan: Plan, eps: int) -> Attack | None:
        made = self._held["attacks"].get(_attack_key(arm, plan, eps))
        return made if made and self.store.image_path(made["picture"]).exists() else None

    def attack(self, arm: Arm, plan: Plan, eps: int) -> Attack:
        if made := self.stored_attack(arm, plan, eps):
            return made
        if (key := _attack_key(arm, plan, eps)) in self._failures:
            raise TrompeError(self._failures[key])
        try:
            attacker = arm.method.attacker
            (attempt,) = attacker.perturb([self.image], [self.case], [plan], eps, self.on_step)
        except TrompeError as error:
            self._failures[key] = str(error)
            raise
        return self.keep(arm, attempt)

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
        self._held["attacks"][_attack_key(arm, attempt.plan, attempt.eps)] = made
        if time.monotonic() - self._saved_at > _SAVE_AFTER:
            self.save()
        return made

    def scene(self, detector: Detector, picture: str) -> Scene:
        """One inference serves the verdict and mAP: NMS keeps the same boxes at any threshold."""
        scenes, key = self._held["scenes"], scene_key(detector, picture)
        if key not in scenes:
            if self.on_step:
                self.on_step(0, 0)
            faint = detector.detect(self._pixels(picture), min(_FAINT_SCORE, detector.threshold))
            kept = [
                [found.label, found.box, found.score]
                for rank, found in enumerate(faint.objects)
                if rank < _MOST_FAINT or found.score >= detector.threshold
            ]
            scenes[key] = [faint.width, faint.height, kept]
        width, height, objects = scenes[key]
        reported = (Object(*found) for found in objects if found[2] >= detector.threshold)
        return Scene(width, height, tuple(reported))

    def findings(self, victim: Victim, picture: str) -> dict[str, Finding]:
        stored, findings = self._held["findings"], {}
        for name, defence in victim.defences.items():
            key = digest(picture, defence.fingerprint)
            if key not in stored:
                image = self._pixels(picture) if defence.needs_image else None
                stored[key] = asdict(defence(self.scene(victim.detector, picture), image))
            findings[name] = Finding(**stored[key])
        return findings

    def conclude(self, study_key: str, rows: list[Row], clean: list[Row]) -> None:
        self._held["judged"][study_key] = {"rows": rows, "clean": clean}

    def save(self) -> None:
        self.store.save(self.entry.id, self._held)
        self._saved_at = time.monotonic()

    def _pixels(self, picture: str) -> Image:
        if picture == self.entry.picture:
            return self.image
        if self._latest is None or self._latest[0] != picture:
            path = self.store.image_path(picture)
            self._latest = picture, _unchanged(path, picture, "delete it, and run again")
        return self._latest[1]


def _attack_key(arm: Arm, plan: Plan, eps: int) -> str:
    # By what the plan asks, so that two planners that agree share one attack.
    asked = [(o.label, o.role, [round(value, 2) for value in o.box]) for o in plan.objects]
    return digest(arm.attack_key, asked, eps)


def _unchanged(path: Path, picture: str | None, remedy: str) -> Image:
    image = load_image(path)
    if pixel_digest(image) != picture:
        raise TrompeError(f"{path} has changed since the study first saw it; {remedy}")
    return image
