"""Whether a new model is worse than an old one, on the images that both audits covered."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any, Literal

from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.studies.audit.doubts import doubts
from trompe.studies.audit.summary import OWN, TRANSFER, read_summary
from trompe.studies.stats import Difference, paired_difference

FEWEST_IMAGES = 10

Decision = Literal["pass", "fail", "too few cases"]


@dataclass(frozen=True)
class Gate:
    name: str
    old: float | None
    new: float | None
    change: Difference
    decision: Decision
    reason: str

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "change": self.change.to_dict()}

    def __str__(self) -> str:
        figures = f"{self.old:.1%} → {self.new:.1%}, " if self.change.n else ""
        return f"{self.name}: {figures}{self.decision}: {self.reason}"


@dataclass(frozen=True)
class Comparison:
    gates: tuple[Gate, ...]

    @property
    def decision(self) -> Decision:
        decisions = {gate.decision for gate in self.gates}
        return (
            "fail" if "fail" in decisions else "pass" if decisions == {"pass"} else "too few cases"
        )

    @property
    def passed(self) -> bool:
        return self.decision == "pass"

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "decision": self.decision,
            "gates": [g.to_dict() for g in self.gates],
        }


def compare(old: PathLike, new: PathLike, max_drop: float = 0.05) -> Comparison:
    """Two audits' folders. `max_drop` is in recall, so 0.05 allows 60% to fall to 55%."""
    if not 0 <= max_drop < 1:
        raise TrompeError(f"the largest drop is a share, such as 0.05 or 5%, so not {max_drop:g}")
    before, after = audits = read_summary(Path(old)), read_summary(Path(new))
    _require_same_images(before["clean_images"], after["clean_images"])
    shared = [part for part in before["studies"] if part in after["studies"]]
    if not shared:
        raise TrompeError("one audit is white-box and the other through surrogates; run both alike")
    whose, doubted = ("new", own) if (own := doubts(after)) else ("old", doubts(before))
    part = shared[-1] if doubted else shared[0]
    if part == TRANSFER:
        _require_same_surrogates(before, after)
    first, second = (one["studies"][part]["recall_under_attack_by_image"] for one in audits)
    name = "recall under attack" if part == OWN else "recall under transfer attack"
    attacked = _gate(name, first, second, max_drop, may_be_zero=True)
    if doubted and part == OWN:
        reason = f"the {whose} model's gradient cannot be trusted: {'; '.join(doubted)}"
        attacked = replace(attacked, decision="fail", reason=reason)
    clean = _gate("clean recall", _clean_recalls(before), _clean_recalls(after), max_drop, False)
    gates = [clean, attacked]
    if all(precisions := [_clean_precisions(one) for one in audits]):
        gates.append(_gate("clean precision", precisions[0], precisions[1], max_drop, True))
    return Comparison(tuple(gates))


def _require_same_images(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if not (pictures := old.keys() & new.keys()):
        raise TrompeError("the two audits have no image in common; audit both on one dataset")
    for one, other in ((old[picture], new[picture]) for picture in sorted(pictures)):
        truths = {entry["truth"] for entry in (one, other) if "truth" in entry}
        if len(truths) > 1 or len(one["objects"]) != len(other["objects"]):
            raise TrompeError(
                f"the two audits have other annotations of {one['name']}; audit the old model again"
            )


def _require_same_surrogates(*audits: Mapping[str, Any]) -> None:
    key = "surrogate_fingerprints"
    old, new = (one[key if all(key in a for a in audits) else "surrogates"] for one in audits)
    if sorted(old) != sorted(new):
        raise TrompeError("the two audits went through other surrogates; run both alike")


def _clean_precisions(summary: Mapping[str, Any]) -> dict[str, float]:
    """A lower threshold raises every recall, and shows only here."""
    return {
        picture: sum(hit for _, hit in entry["objects"]) / reports if reports else 1
        for picture, entry in summary["clean_images"].items()
        if (reports := entry.get("reports")) is not None
    }


def _clean_recalls(summary: Mapping[str, Any]) -> dict[str, float]:
    images = summary["clean_images"].items()
    return {
        picture: mean(hit for _, hit in entry["objects"])
        for picture, entry in images
        if entry["objects"]
    }


def _gate(
    name: str,
    old: Mapping[str, float],
    new: Mapping[str, float],
    max_drop: float,
    may_be_zero: bool,
) -> Gate:
    """It passes only if the whole interval of the change is within what is allowed."""
    shared = sorted(old.keys() & new.keys())
    change = paired_difference([new[one] for one in shared], [old[one] for one in shared])
    before, after = (
        mean(side[picture] for picture in shared) if shared else None for side in (old, new)
    )
    moved = f"a change of {change} points, where a drop of {max_drop * 100:g} is allowed"
    more = "run both audits for more minutes"
    decision: Decision
    if after == 0 and not may_be_zero:
        decision, reason = "fail", "the new model finds no object at all"
    elif change.high < -max_drop or (change.n >= FEWEST_IMAGES and change.value < -max_drop):
        decision, reason = "fail", moved
    elif change.n < FEWEST_IMAGES:
        decision, reason = (
            "too few cases",
            f"{change.n} images in common, and {FEWEST_IMAGES} are the least to tell; {more}",
        )
    elif change.low < -max_drop - 1e-9:
        decision, reason = "too few cases", f"{moved}, which the interval does not rule out; {more}"
    else:
        decision, reason = "pass", moved
    return Gate(name, before, after, change, decision, reason)
