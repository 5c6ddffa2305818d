"""The defender's half of the path: what the victim reports of an image, and what follows."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from trompe.context import Context
from trompe.defences.clique import check_clique
from trompe.defences.defence import Defence
from trompe.defences.finding import Finding
from trompe.defences.layout import layout_recall, placement_score
from trompe.values.boxes import count_matches
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.scene import Scene, found_again

if TYPE_CHECKING:
    from trompe.detectors.base import Detector

VERDICT_REVISION = 2  # raised whenever the same scenes would be judged otherwise


@dataclass(frozen=True)
class Verdict:
    """Of a hit that the clean image did not give: `fooled` says that it passes the clique check,
    and `unnoticed` that it passes every defence too.
    """

    detector: str
    threshold: float
    scene: Scene
    hit: bool
    appeared: bool  # as `hit`, but the object's old label may still be reported too
    consistent: bool
    fooled: bool
    unnoticed: bool
    reason: str
    already_met: bool
    at_least: bool  # as `hit`, but more than the count of an R3 request will do
    followed: float
    strays: int
    clean_objects: int
    surviving: int  # of those, still reported with their label at IoU > 0.5
    placement: float | None
    layout_recall: float | None
    defences: Mapping[str, Finding] = field(default_factory=dict)
    false_alarm: bool = False  # whether any of them flags the clean image

    @property
    def outcome(self) -> str:
        return outcome_of(vars(self))

    def to_dict(self) -> dict[str, Any]:
        findings = {name: asdict(finding) for name, finding in self.defences.items()}
        return {**vars(self), "scene": self.scene.to_dict(), "defences": findings}


def headline(verdict: Mapping[str, Any]) -> str:
    """A stored verdict in a few words, which take every defence into account."""
    if verdict["already_met"] or not verdict["hit"]:
        return outcome_of(verdict)
    catchers = [name for name, finding in verdict["defences"].items() if finding["flagged"]]
    catchers = list(dict.fromkeys(["clique"] * (not verdict["consistent"]) + catchers))
    return f"caught by {', '.join(catchers)}" if catchers else "fooled, unnoticed"


def outcome_of(verdict: Mapping[str, Any]) -> str:
    """A stored verdict in a word."""
    if verdict["already_met"]:
        return "met already"
    return "fooled" if verdict["fooled"] else "caught" if verdict["hit"] else "missed"


@dataclass(frozen=True)
class Victim:
    """A detector with the context that checks it, and any further defences."""

    detector: "Detector"
    context: Context
    defences: dict[str, Defence] = field(default_factory=dict)


def judge(
    victim: Victim, plan: Plan, clean: Scene, scene: Scene, findings: Mapping[str, Finding]
) -> Verdict:
    """`clean` and `scene` are what the victim reports before and after the attack."""
    context = victim.context
    clean, scene = clean.keeping(context.labels), scene.keeping(context.labels)
    check, already_met = check_clique(scene, context), meets(plan, clean, clean)
    targets = [target for target in plan.request.targets if target in context.labels]
    targets *= bool(context.box_counts.any())  # with no context, nothing has a usual place
    outcome = _outcome(plan, clean, scene, already_met, check, findings.values())
    return Verdict(
        victim.detector.name,
        victim.detector.threshold,
        scene,
        **outcome,
        strays=plan.strays(scene),
        placement=placement_score(scene, targets, context),
        layout_recall=None if context.layouts is None else layout_recall(scene, context),
        defences=findings,
    )


def judged_again(stored: Mapping[str, Any], plan: Any, clean: Any = None) -> dict[str, Any]:
    """A verdict of format 1, which counted an object that was still reported, from its scenes."""
    scene, plan = Scene.from_dict(stored["scene"]), Plan.from_dict(plan)
    before = Scene.from_dict(clean) if clean else plan.clean_scene
    check = Finding(not stored["consistent"], 0, re.sub(r"^.*? met, \w+ ", "", stored["reason"]))
    findings = (Finding(**finding) for finding in stored["defences"].values())
    outcome = _outcome(plan, before, scene, stored["already_met"], check, findings)
    return {**stored, **outcome}


def _outcome(
    plan: Plan,
    clean: Scene,
    scene: Scene,
    already_met: bool,
    check: Finding,
    findings: Iterable[Finding],
) -> dict[str, Any]:
    hit = meets(plan, scene, clean)
    if already_met:
        reason = "the victim meets the request on the clean image already"
    elif hit:
        reason = f"the request is met, {'but' if check.flagged else 'and'} {check.reason}"
    else:
        reason = _miss(plan, scene, clean)
    fooled = hit and not check.flagged and not already_met
    return {
        "hit": hit,
        "appeared": hit or appears(plan, scene),
        "consistent": not check.flagged,
        "fooled": fooled,
        "unnoticed": fooled and not any(finding.flagged for finding in findings),
        "reason": reason,
        "already_met": already_met,
        "at_least": appears(plan, scene, exactly=False) if plan.request.kind == "R3" else hit,
        "clean_objects": len(clean.objects),
        "surviving": count_matches(found_again(clean, scene)),
        "followed": float(plan.carried_out(scene, clean).mean()),
    }


def meets(plan: Plan, scene: Scene, clean: Scene | None = None) -> bool:
    """Whether the scene gives what the plan's request asks for. `clean` is the victim's own."""
    if plan.request.untargeted:
        return not found_again(plan.clean_scene if clean is None else clean, scene).any()
    return appears(plan, scene) and not _lingering(plan, scene, clean)


def appears(plan: Plan, scene: Scene, exactly: bool = True) -> bool:
    """The looser test, as we read the papers: it does not ask that an old label be gone."""
    kind = plan.request.kind
    if kind == "untargeted":
        return False  # it has no looser test
    if kind == "hide":
        return not plan.at_victims(scene.boxes)
    if kind == "R1":
        return bool(plan.matches(scene)[plan.victims].any())
    found = Counter(map(label_key, scene.labels))
    wanted = Counter(map(label_key, plan.request.targets))
    if kind == "R3" and exactly:
        return all(found[label] == count for label, count in wanted.items())
    return all(found[label] >= count for label, count in wanted.items())


def _lingering(plan: Plan, scene: Scene, clean: Scene | None) -> list[str]:
    named = plan.victims if plan.request.kind in ("R1", "hide") else ()
    return list(
        dict.fromkeys(one.label for at in named for one in plan.lingering(at, scene, clean))
    )


def _miss(plan: Plan, scene: Scene, clean: Scene) -> str:
    if plan.request.untargeted:
        left = found_again(clean, scene)
        return f"the victim still reports {count_matches(left)} of its {len(clean.objects)} objects"
    if appears(plan, scene):
        beside = f", beside {plan.request.target}" if plan.request.target else ""
        return f"the victim still reports {', '.join(_lingering(plan, scene, clean))} there{beside}"
    if plan.request.kind in ("R1", "hide"):
        labels = (scene.objects[index].label for index in plan.at_victims(scene.boxes))
        there = ", ".join(dict.fromkeys(labels)) or "nothing"
        return f"the victim reports {there} there, not {plan.request.target or 'nothing'}"
    found = Counter(map(label_key, scene.labels))
    counts = Counter(plan.request.targets).items()
    return "the victim reports " + ", ".join(f"{found[label_key(t)]} of {n} {t}" for t, n in counts)
