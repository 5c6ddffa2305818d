"""Signs that an attack with the model in hand failed by a bad gradient, and not by robustness."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trompe.errors import TrompeError
from trompe.studies.audit.summary import OWN

if TYPE_CHECKING:
    from trompe.detectors.base import Detector

_COMPARED_IMAGES = 3  # rounding alone may spoil one


def disagreement(detector: "Detector", paths: Sequence[Path]) -> str | None:
    """What `doctor` says, if the differentiable path is not the detector's on most images."""
    from trompe.detectors.surrogate import Surrogate
    from trompe.studies.doctor import agreement
    from trompe.values.images import load_image

    surrogate, checks = Surrogate.of(detector), []
    for path in paths[:_COMPARED_IMAGES]:
        with suppress(TrompeError):  # an unreadable image is reported with the cases
            if (scene := detector.detect(image := load_image(path))).objects:
                checks.append(agreement(surrogate, image, scene))
    failed = [check.detail for check in checks if not check.ok]
    return failed[0] if len(failed) > len(checks) / 2 else None


def doubts(summary: Mapping[str, Any]) -> list[str]:
    """With a true gradient, hiding at the largest ε beats noise and leaves few objects."""
    found = [summary["disagreement"]] if summary.get("disagreement") else []
    study = summary["studies"].get(OWN, {"ladder": []})
    rungs = [r for r in study["ladder"] if r["request"] == "hide" and r["recall"]["n"]]
    if not rungs:
        return found
    top = max(rung["eps"] for rung in rungs)
    left = {rung["method"]: rung["recall"]["rate"] for rung in rungs if rung["eps"] == top}
    if left["noise"] < left["attack"]:
        found.append(f"random noise hid more than the attack did, at ε = {top}")
    if left["attack"] > study["clean"]["hide"]["recall"]["rate"] / 2:
        found.append(f"most objects survived even ε = {top}")
    return found
