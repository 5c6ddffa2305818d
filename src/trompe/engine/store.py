"""A case's plans, attacks, scenes and findings. Each is made once, and filed by its causes."""

import copy
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trompe.defences.finding import Finding
from trompe.engine.case import Case
from trompe.engine.verdict import Verdict, Victim, judge
from trompe.errors import TrompeError
from trompe.perturbers import OnStep
from trompe.storage.digests import digest
from trompe.values.images import Image, likeness, load_image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.scene import Object, Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector
    from trompe.engine.attacker import Attacker

SECTIONS = ("plans", "attacks", "scenes", "findings", "likeness", "judged")
_SAVE_AFTER = 2.0  # seconds of unsaved work

Held = dict[str, Any]  # a record as it is stored, by section


class Attempt(NamedTuple):
    """An attacked image, by its digest, and all that was spent on getting it."""

    plan: Plan
    picture: str
    eps: int
    steps: int
    seconds: float
    queries: int = 0  # of the victims
    found_minimum: bool = False


class Store:
    """In memory, for one case, and starting from `held`. A study's folder is a store on disk."""

    def __init__(self, held: Held | None = None) -> None:
        self._held, self._images = held, dict[str, Image]()

    def load(self, name: str) -> Held:
        return copy.deepcopy(self._held) or {section: {} for section in SECTIONS}

    def save(self, name: str, held: Held) -> None:
        self._held = held

    def has_image(self, picture: str) -> bool:
        return picture in self._images

    def image(self, picture: str) -> Image:
        return self._images[picture]

    def save_image(self, picture: str, image: Image) -> None:
        self._images[picture] = image


class Record:
    """Each step of the path for one clean image, which is read only if a step has to be made."""

    case: Case

    def __init__(
        self, store: Store, source: Path | Image, picture: str, name: str = "", on_step: Any = None
    ) -> None:
        self.store, self.source, self.picture, self.name = store, source, picture, name
        self.on_step: OnStep | None = on_step
        self.held, self._saved_at = store.load(name), time.monotonic()
        self._failures: dict[str, str] = {}  # so that each victim does not wait for the same one

    @cached_property
    def clean(self) -> Image:
        if not isinstance(self.source, Path):
            return self.source
        return unchanged(self.source, self.picture, "run again")

    def image(self, picture: str) -> Image:
        return self.clean if picture == self.picture else self.store.image(picture)

    def plan(self, attacker: "Attacker") -> Plan:
        if attacker.plan_key not in self.held["plans"]:
            self.held["plans"][attacker.plan_key] = attacker.plan(self.case).to_dict()
        return Plan.from_dict(self.held["plans"][attacker.plan_key])

    def stored(self, attacker: "Attacker", plan: Plan, eps: int) -> Attempt | None:
        return self.kept(attack_key(attacker, plan, eps), plan)

    def kept(self, key: str, plan: Plan) -> Attempt | None:
        made = self.held["attacks"].get(key)
        return Attempt(plan, **made) if made and self.store.has_image(made["picture"]) else None

    def attack(self, attacker: "Attacker", plan: Plan, eps: int) -> Attempt:
        key = attack_key(attacker, plan, eps)
        if key not in self._failures:
            try:
                attack_together(attacker, [(self, plan)], eps)
                return Attempt(plan, **self.held["attacks"][key])
            except TrompeError as error:
                self._failures[key] = str(error)
                raise
        raise TrompeError(self._failures[key])

    def keep(
        self, key: str, eps: int, image: Image, steps: int, seconds: float, **more: int
    ) -> None:
        self.store.save_image(picture := pixel_digest(image), image)
        made = {"picture": picture, "eps": eps, "steps": steps, "seconds": seconds}
        self.held["attacks"][key] = made | more
        if time.monotonic() - self._saved_at > _SAVE_AFTER:
            self.save()

    def faint(self, detector: "Detector", picture: str) -> Scene:
        """One inference serves the verdict and AP: NMS keeps the same boxes at any threshold."""
        scenes, key = self.held["scenes"], scene_key(detector, picture)
        if key not in scenes:
            if self.on_step:
                self.on_step(0, 0)
            seen = detector.detect_faint(self.image(picture))
            scenes[key] = [
                seen.width,
                seen.height,
                [[o.label, o.box, o.score] for o in seen.objects],
            ]
        width, height, objects = scenes[key]
        return Scene(width, height, tuple(Object(*found) for found in objects))

    def scene(self, detector: "Detector", picture: str) -> Scene:
        return detector.reported(self.faint(detector, picture))

    def about(self, case: Case) -> "Record":
        """For another case on the same image, with what was seen so far."""
        other = copy.copy(self)
        other.case, other.held = case, self.held | {"plans": {}, "attacks": {}}
        return other

    def findings(self, victim: Victim, picture: str) -> dict[str, Finding]:
        stored, findings = self.held["findings"], {}
        for name, defence in victim.defences.items():
            if (key := digest(picture, defence.fingerprint)) not in stored:
                image = self.image(picture) if defence.needs_image else None
                stored[key] = asdict(defence(self.scene(victim.detector, picture), image))
            findings[name] = Finding(**stored[key])
        return findings

    def likeness(self, picture: str) -> dict[str, Any]:
        if picture not in (stored := self.held["likeness"]):
            stored[picture] = likeness(self.clean, self.image(picture))
        return stored[picture]

    def verdict(self, victim: Victim, attempt: Attempt, defended: bool = True) -> Verdict:
        """Unless `defended`, by the clique check alone, which is all that `fooled` needs."""
        before, after = (self.scene(victim.detector, p) for p in (self.picture, attempt.picture))
        if not defended:
            return judge(victim, attempt.plan, before, after, {})
        verdict = judge(victim, attempt.plan, before, after, self.findings(victim, attempt.picture))
        alarms = self.findings(victim, self.picture).values()
        return replace(verdict, false_alarm=any(finding.flagged for finding in alarms))

    def save(self) -> None:
        self.store.save(self.name, self.held)
        self._saved_at = time.monotonic()


def attack_together(attacker: "Attacker", jobs: Sequence[tuple[Record, Plan]], eps: int) -> None:
    """Make, in one batch, those attacks that the records lack."""
    if due := [(record, plan) for record, plan in jobs if not record.stored(attacker, plan, eps)]:
        batch = [(record.clean, record.case, plan) for record, plan in due]
        made = attacker.perturb(batch, eps, due[0][0].on_step)
        for (record, plan), result in zip(due, made, strict=True):
            record.keep(attack_key(attacker, plan, eps), eps, *result)


def scene_key(detector: "Detector", picture: str) -> str:
    return digest(picture, detector.key)


def attack_key(attacker: "Attacker", plan: Plan, eps: int) -> str:
    # By what the plan asks, so that two planners that agree share one attack.
    asked = [(o.label, o.role, [round(value, 2) for value in o.box]) for o in plan.objects]
    moved = [[round(value, 2) for value in o.clean_box] for o in plan.objects if o.clean_box]
    return digest(attacker.attack_key, asked, eps, *moved)


def unchanged(path: Path, picture: str, remedy: str) -> Image:
    if pixel_digest(image := load_image(path)) != picture:
        raise TrompeError(f"{path} has changed since the study first saw it; {remedy}")
    return image
