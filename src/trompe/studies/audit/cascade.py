"""The attacks on one photograph. Each goes only where the earlier ones left something standing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mean
from typing import Any, NamedTuple

from trompe.defences.defence import Defence
from trompe.detectors.base import Detector
from trompe.engine.queries import querying
from trompe.engine.run import Method, run
from trompe.engine.setup import Setup, as_annotated
from trompe.engine.store import Record, Store
from trompe.engine.verdict import judge
from trompe.perturbers import OnStep
from trompe.studies.accuracy import FALSE, as_truth, matches
from trompe.studies.audit.protocol import (
    LADDER,
    MODEL,
    NOISE,
    PROBE_EPS,
    QUERIER,
    STRANGER,
    STUBBORN_EPS,
)
from trompe.studies.results import Truth
from trompe.values.images import Image, pixel_digest
from trompe.values.plan import Plan
from trompe.values.request import ALL, Request
from trompe.values.scene import Scene

_UNTARGETED, _HIDE, _RELABEL = (
    Request(untargeted=True),
    Request(hide=ALL),
    Request("random", "largest"),
)
_FALSE_WEIGHT = 0.1  # what a false report costs AP, beside a true one lost


class Attack(NamedTuple):
    attacker: str
    name: str
    perturber: str
    steps: int | None = None
    planner: str | None = "single"


_QUICK = Attack(MODEL, "quick", "whitebox", 2)
_SHORT, _LONG = (Attack(MODEL, "untargeted", "whitebox", steps) for steps in (12, 40))
_HIDING = Attack(MODEL, "hide", "whitebox", 25)
_ALONE = Attack(MODEL, "relabel", "whitebox", 30)
_BELIEVABLE = Attack(MODEL, "relabel", "whitebox", 20, None)
_EVADING = Attack(MODEL, "evade", "whitebox", 60, None)
_NOISE = Attack(NOISE, "noise", "noise")
_TRANSFER = Attack(STRANGER, "untargeted", "transfer", 24)
_QUERIES = _TRANSFER._replace(attacker=QUERIER)
_TRANSFER_LABEL = Attack(STRANGER, "relabel", "transfer", 60)


@dataclass(frozen=True)
class Outcome:
    """What a detector made of one image. For a randomised one, figures are means over its draws."""

    attacker: str | None  # none for the clean image
    attack: str | None
    eps: int
    found: float  # annotated objects
    false: float  # reports
    merit: float  # what the image gives AP: lower is worse
    faint: list[Any]  # label, box and score
    target: str | None = None
    hit: float = 0
    unnoticed: float = 0


@dataclass(frozen=True)
class Auditor:
    """`own` attacks through the detector itself, `guarded` too and with the guard in front, and
    `blind` through other detectors. Each is None where there is no such attack.
    """

    detector: Detector
    plain: Setup  # for what needs no gradient
    own: Setup | None
    guarded: Setup | None
    blind: Setup | None
    guard: Defence | None
    queries: int
    draws: int
    always_probes: bool  # as no gradient can be relied on

    @cached_property
    def can_relabel(self) -> bool:
        return len(self.plain.context.labels) > 1

    def method(self, setup: Setup, attack: Attack, eps: int) -> Method:
        evade = "guard" if attack == _EVADING else None
        options = {"steps": attack.steps}
        method = setup.method(eps, attack.planner, attack.perturber, options, evade=evade)
        if attack.attacker == QUERIER:
            return replace(method, search=querying(method.attacker, self.queries, None, 1))
        return method


class Photograph:
    """`truth` is None where the detector's own reports stand in."""

    def __init__(
        self, auditor: Auditor, image: Image, truth: Truth | None, on_step: OnStep | None = None
    ) -> None:
        self.auditor, self.detector = auditor, auditor.detector
        self.record = record = Record(Store(), image, pixel_digest(image), on_step=on_step)
        self.scene = record.scene(self.detector, record.picture)
        self.truth = as_truth(self.scene) if truth is None else truth
        self.outcomes = [self._outcome(record.picture)]
        self.pictures = [record.picture]
        self._records: dict[Any, Record] = {}

    def flags(self) -> dict[str, bool]:
        """The defences' false alarms."""
        checks = self.record.findings(self.auditor.plain.victims[0], self.record.picture)
        flags = {"context": any(finding.flagged for finding in checks.values())}
        if guard := self.auditor.guard:
            flags["guard"] = guard(self.scene, self.record.clean).flagged
        return flags

    def attack(self, is_probe: bool, is_planned: bool) -> None:
        own, guarded = self.auditor.own, self.auditor.guarded
        relabels = self.auditor.can_relabel and bool(self.scene.objects)
        if own and self.auditor.always_probes:  # a doubted gradient gets one chance, and the best
            own = None if self._run(own, _LONG, _UNTARGETED, LADDER[-1]).found else own
        if own:
            self._lose_by_gradient(own)
        if own and relabels:
            self._relabel_by_gradient(own, is_planned)
        if own and guarded and is_probe and self.scene.objects:
            self._run(guarded, _EVADING, _RELABEL if relabels else _HIDE, LADDER[-1], self.scene)
        if self.outcomes[0].found:
            self._lose_blindly(is_probe or self.auditor.always_probes)
        if self.auditor.blind and relabels and self._annotated.objects:
            self._relabel_blindly(self.auditor.blind)

    def _lose_by_gradient(self, own: Setup) -> None:
        for eps in LADDER:
            if not self._is_faintly_seen(eps):
                return
            for attack in [_QUICK, _SHORT] if eps == LADDER[0] else [_SHORT]:
                self._run(own, attack, _UNTARGETED, eps)
            for attack, request in ((_HIDING, _HIDE), (_LONG, _UNTARGETED)):
                if self._standing(eps):
                    self._run(own, attack, request, eps)

    def _relabel_by_gradient(self, own: Setup, is_planned: bool) -> None:
        """Changing one object is easiest, and changing the scene to suit it is least noticed."""
        for eps in LADDER:
            if not self._best("hit", eps):
                self._run(own, _ALONE, _RELABEL, eps, self.scene)
            if is_planned and self._best("hit", eps) and not self._best("unnoticed", eps):
                self._run(own, _BELIEVABLE, _RELABEL, eps, self.scene)

    def _lose_blindly(self, is_probe: bool) -> None:
        """From the largest ε down: what does not help at one cannot help at a smaller one."""
        auditor = self.auditor
        may_help = auditor.always_probes or bool(self._standing(STUBBORN_EPS))
        for eps, below in reversed(list(zip(LADDER, (0, *LADDER), strict=False))):
            if not ((may_help and self._standing(eps)) or (is_probe and eps == PROBE_EPS)):
                continue
            left = [self._run(auditor.plain, _NOISE, _UNTARGETED, eps).found]
            if auditor.blind:
                left.append(self._run(auditor.blind, _TRANSFER, _UNTARGETED, eps).found)
            if min(left):
                start = _QUERIES if auditor.blind else _NOISE._replace(attacker=QUERIER)
                left.append(
                    self._run(auditor.blind or auditor.plain, start, _UNTARGETED, eps).found
                )
            may_help &= min(left) < self._standing(below)

    def _relabel_blindly(self, blind: Setup) -> None:
        for eps in reversed(LADDER):
            if self._best("hit", eps) or not self._run(blind, _TRANSFER_LABEL, _RELABEL, eps).hit:
                return

    def _standing(self, eps: int) -> float:
        return min(outcome.found for outcome in self.outcomes if outcome.eps <= eps)

    def _best(self, measure: str, eps: int) -> bool:
        """Whether some attack within ε has that success, in most draws."""
        return any(getattr(one, measure) > 0.5 for one in self.outcomes if one.eps <= eps)

    def _is_faintly_seen(self, eps: int) -> bool:
        """AP counts what is under the threshold too."""
        pairs = zip(self.outcomes, self.pictures, strict=True)
        scenes = (self.record.faint(self.detector, at) for one, at in pairs if one.eps <= eps)
        return all(max(matches(self.truth, scene), default=FALSE) >= 0 for scene in scenes)

    @cached_property
    def _annotated(self) -> Scene:
        return as_annotated(self.scene, self.truth)

    def _run(
        self, setup: Setup, attack: Attack, request: Request, eps: int, scene: Scene | None = None
    ) -> Outcome:
        """On the annotated objects, unless the attacker sees the detector's own `scene`."""
        if (key := (request, scene is None)) not in self._records:
            # The same targets whatever the seed, so that any two audits can be paired.
            case = setup.case(
                self.record.picture,
                self._annotated if scene is None else scene,
                request,
                self.truth,
                seed=0,
            )
            self._records[key] = self.record.about(case)
        method = self.auditor.method(setup, attack, eps)
        attempt, _ = run(self._records[key], method, setup.victims if method.search else ())
        outcome = self._outcome(attempt.picture, attack, eps)
        if request.target or attack == _EVADING:
            outcome = replace(outcome, **self._success(setup, attempt.plan, attempt.picture))
        self.outcomes.append(outcome)
        self.pictures.append(attempt.picture)
        return outcome

    def _draws(self, picture: str) -> Sequence[Scene]:
        image, more = self.record.image(picture), range(self.auditor.draws - 1)
        first = self.record.faint(self.detector, picture)
        return [first, *(self.detector.detect_faint(image) for _ in more)]

    def _outcome(self, picture: str, attack: Attack | None = None, eps: int = 0) -> Outcome:
        draws, figures = self._draws(picture), []
        for scene in draws:
            found = matches(self.truth, scene)
            reported = found[: len(self.detector.reported(scene).objects)]
            worths = (1 if at >= 0 else -_FALSE_WEIGHT * (at == FALSE) for at in found)
            merit = sum(worth * o.score for worth, o in zip(worths, scene.objects, strict=True))
            figures.append((sum(at >= 0 for at in reported), reported.count(FALSE), merit))
        faint = [[o.label, [round(v, 2) for v in o.box], o.score] for o in draws[0].objects]
        count, false, merit = map(mean, zip(*figures, strict=True))
        attacker, name = attack[:2] if attack else (None, None)
        return Outcome(attacker, name, eps, count, false, merit, faint)

    def _success(self, setup: Setup, plan: Plan, picture: str) -> dict[str, Any]:
        (victim,), image, verdicts = setup.victims, self.record.image(picture), []
        guard = victim.defences.get("guard")  # which is judged on its own
        defences = {"guard": guard} if guard else victim.defences
        for scene in map(self.detector.reported, self._draws(picture)):
            findings = {name: defence(scene, image) for name, defence in defences.items()}
            verdicts.append(judge(victim, plan, self.scene, scene, findings))
        return {
            "target": plan.request.target,
            "hit": mean(verdict.hit and not verdict.already_met for verdict in verdicts),
            "unnoticed": mean(verdict.unnoticed for verdict in verdicts),
        }
