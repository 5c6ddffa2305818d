"""The defender's half of the path: what the victim reports of an image, and what follows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from trompe.context import Context
from trompe.defences.clique import check_clique
from trompe.defences.defence import Defence
from trompe.defences.finding import Finding
from trompe.defences.layout import layout_recall, placement_score
from trompe.values.labels import label_key
from trompe.values.plan import Plan
from trompe.values.scene import Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector

VERDICT_REVISION = 1  # raised whenever the same scenes would be judged otherwise


@dataclass(frozen=True)
class Verdict:
    """`fooled` is a hit that passes the clique check, and that the clean image did not give."""

    detector: str
    threshold: float
    scene: Scene
    hit: bool
    consistent: bool
    fooled: bool
    reason: str
    already_met: bool
    at_least: bool  # as `hit`, but more than the count of an R3 request will do
    followed: float
    strays: int
    placement: float | None
    layout_recall: float | None
    defences: Mapping[str, Finding] = field(default_factory=dict)

    @property
    def outcome(self) -> str:
        return outcome_of(vars(self))

    def to_dict(self) -> dict[str, Any]:
        findings = {name: asdict(finding) for name, finding in self.defences.items()}
        return {**vars(self), "scene": self.scene.to_dict(), "defences": findings}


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
    hit, already_met = meets(plan, scene), meets(plan, clean)
    check = check_clique(scene, context)
    if already_met:
        reason = "the victim meets the request on the clean image already"
    elif not hit:
        reason = _miss(plan, scene)
    else:
        reason = f"the request is met, {'but' if check.flagged else 'and'} {check.reason}"
    targets = [target for target in plan.request.targets if target in context.labels]
    return Verdict(
        victim.detector.name,
        victim.detector.threshold,
        scene,
        hit,
        consistent=not check.flagged,
        fooled=hit and not check.flagged and not already_met,
        reason=reason,
        already_met=already_met,
        at_least=meets(plan, scene, exactly=False),
        followed=float(plan.carried_out(scene).mean()),
        strays=plan.strays(scene),
        placement=placement_score(scene, targets, context),
        layout_recall=None if context.layouts is None else layout_recall(scene, context),
        defences=findings,
    )


def meets(plan: Plan, scene: Scene, exactly: bool = True) -> bool:
    """Whether the scene gives what the plan's request asks for."""
    kind = plan.request.kind
    if kind == "hide":
        return not plan.at_victims(scene.boxes)
    if kind == "R1":
        return bool(plan.matches(scene)[plan.victims].any())
    found = Counter(map(label_key, scene.labels))
    wanted = Counter(map(label_key, plan.request.targets))
    if kind == "R3" and exactly:
        return all(found[label] == count for label, count in wanted.items())
    return all(found[label] >= count for label, count in wanted.items())


def _miss(plan: Plan, scene: Scene) -> str:
    if plan.request.kind in ("R1", "hide"):
        labels = (scene.objects[index].label for index in plan.at_victims(scene.boxes))
        there = ", ".join(dict.fromkeys(labels)) or "nothing"
        return f"the victim reports {there} there, not {plan.request.target or 'nothing'}"
    found = Counter(map(label_key, scene.labels))
    counts = Counter(plan.request.targets).items()
    return "the victim reports " + ", ".join(f"{found[label_key(t)]} of {n} {t}" for t, n in counts)
