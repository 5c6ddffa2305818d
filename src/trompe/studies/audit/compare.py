"""Whether a new model is worse than an old one, on the images that both audits covered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from statistics import mean
from typing import Any, Literal

from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.studies.audit.protocol import read_summary
from trompe.studies.stats import Difference, paired_difference

FEWEST_IMAGES = 10
_OWN_REPORTS = "in a bare folder each model's own reports stand in, so audit both on a dataset"

Decision = Literal["pass", "fail", "too few cases"]
Measure = Callable[[Mapping[str, Any]], float | None]  # of one image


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


def compare(
    old: PathLike, new: PathLike, max_drop: float = 0.05, min_gain: float | None = None
) -> Comparison:
    """Two audits' folders. `max_drop` is in recall, so 0.05 allows 60% to fall to 55%. With
    `min_gain`, recall under attack must also be shown to rise by more than that.
    """
    for share in (max_drop, min_gain or 0):
        if not 0 <= share < 1:
            raise TrompeError(f"a drop or a gain is a share, such as 0.05 or 5%, so not {share:g}")
    before, after = audits = read_summary(Path(old)), read_summary(Path(new))
    _require_alike(before, after)

    def gate(name: str, part: str, measure: Measure, least: float = -max_drop) -> Gate:
        first, second = (
            {
                picture: v
                for picture, entry in one[part].items()
                if (v := measure(entry)) is not None
            }
            for one in audits
        )
        return _gate(name, first, second, least)

    clean = gate("clean recall", "clean_images", _recall)
    if not any(entry["found"] for entry in after["clean_images"].values()):
        clean = replace(clean, decision="fail", reason="the new model finds no object at all")
    least = -max_drop if min_gain is None else min_gain + 1e-6
    attacked = gate("recall under attack", "attacked_images", itemgetter("recall"), least)
    for whose, one in (("old", before), ("new", after)):
        if one["doubts"]:
            reason = f"the {whose} model's gradient cannot be trusted: {'; '.join(one['doubts'])}"
            attacked = replace(attacked, decision="fail", reason=reason)
    gates = [clean, attacked]
    if after["protocol"]["version"] > 1:
        gates.append(gate("clean precision", "clean_images", _precision))
        if after["protocol"]["gradient"]:
            gates.append(
                gate("recall after two steps at ε = 1", "attacked_images", itemgetter("quick"))
            )
    return Comparison(tuple(gates))


def _require_alike(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    def differ(part: str, key: str) -> bool:
        return bool(old[part].get(key) != new[part].get(key))

    if differ("protocol", "version") or differ("protocol", "revisions"):
        raise TrompeError("the two audits follow other protocols; audit the older model again")
    if differ("protocol", "gradient"):
        raise TrompeError("only one of the two detectors gave a gradient; audit both alike")
    if differ("protocol", "queries") and not new["protocol"]["gradient"]:
        raise TrompeError("the two audits had time for other numbers of queries; use --cases N")
    key = "surrogate_fingerprints" if "surrogate_fingerprints" in new else "surrogates"
    if sorted(old[key]) != sorted(new[key]):
        raise TrompeError("the two audits went through other surrogates; run both alike")
    if not (pictures := old["clean_images"].keys() & new["clean_images"].keys()):
        raise TrompeError("the two audits have no image in common; audit both on one dataset")
    for picture in sorted(pictures):
        one, other = (audit["clean_images"][picture] for audit in (old, new))
        if (one.get("truth"), one["count"]) != (other.get("truth"), other["count"]):
            is_bare = any(a.get("dataset", {}).get("annotated") is False for a in (old, new))
            raise TrompeError(
                f"the two audits have other annotations of {one['name']}; "
                + (_OWN_REPORTS if is_bare else "audit the old model again")
            )


def _recall(image: Mapping[str, Any]) -> float | None:
    return image["found"] / image["count"] if image["count"] else None


def _precision(image: Mapping[str, Any]) -> float:
    """A lower threshold raises every recall, and shows only here."""
    return image["found"] / (image["found"] + image["false"]) if image["false"] else 1


def _gate(name: str, old: Mapping[str, float], new: Mapping[str, float], least: float) -> Gate:
    """It passes only if the whole interval of the change is over `least`."""
    shared = sorted(old.keys() & new.keys())
    change = paired_difference([new[one] for one in shared], [old[one] for one in shared])
    before, after = (
        mean(side[picture] for picture in shared) if shared else None for side in (old, new)
    )
    kind = "a clear gain" if change.low > 0 else "a change"
    bound = "a drop of {:g} is allowed" if least <= 0 else "a gain of over {:.3g} is needed"
    moved = f"{kind} of {change} points, where {bound.format(round(abs(least) * 100, 2))}"
    more = "audit both on more photographs"
    decision: Decision
    if change.high < least or (change.n >= FEWEST_IMAGES and change.value < least):
        decision, reason = "fail", moved
    elif change.n < FEWEST_IMAGES:
        decision = "too few cases"
        reason = f"{change.n} images in common, and {FEWEST_IMAGES} are the least to tell; {more}"
    elif change.low < least - 1e-9:
        decision, reason = "too few cases", f"{moved}, which the interval does not ensure; {more}"
    else:
        decision, reason = "pass", moved
    return Gate(name, before, after, change, decision, reason)
