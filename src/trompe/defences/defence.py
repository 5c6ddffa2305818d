"""A defence, ours or a user's, bound to what it needs: a context, a detector, a calibration."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from trompe.context import Context
from trompe.defences.calibration import Calibration
from trompe.defences.finding import Finding, Signal
from trompe.errors import TrompeError, explained
from trompe.plugins.loading import Plugin
from trompe.storage.digests import digest
from trompe.values.images import Image
from trompe.values.plan import Plan
from trompe.values.scene import Scene

if TYPE_CHECKING:
    from trompe.detectors.base import Detector

DEFENCES = {
    "clique": "trompe.defences.clique:check_clique",
    "layout": "trompe.defences.layout:check_layout",
    "scene": "trompe.defences.scene:check_scene",
    "guard": "trompe.defences.guard.signals:measure",
    "guard-scene": "trompe.defences.guard_scene:measure_both",
}


@dataclass(frozen=True)
class Defence:
    """Its function takes the scene, and any of `image`, `detector`, `second` and `context` that
    it names. It returns a `Finding`, or a score or signals for a calibration to judge.
    """

    plugin: Plugin
    context: Context | None
    detector: "Detector | None" = None
    second: "Detector | None" = None
    calibration: Calibration | None = None

    @property
    def name(self) -> str:
        return self.plugin.name

    @property
    def needs_image(self) -> bool:
        return self.plugin.accepts("image")

    def __call__(self, scene: Scene, image: Image | None = None) -> Finding:
        found = self._decide(scene, image)
        if found.object is None:
            return found
        blamed = self._within_context(scene).objects[found.object]
        return replace(found, object=scene.objects.index(blamed))

    def _within_context(self, scene: Scene) -> Scene:
        return scene.keeping(self.context.labels) if self.context else scene

    def _decide(self, scene: Scene, image: Image | None) -> Finding:
        answer = self._answer(scene, image)
        if self.calibration is None:
            if not isinstance(answer, Finding):
                raise self._uncalibrated()
            return answer
        signals = self._signals(answer)
        if tuple(signal.name for signal in signals) != self.calibration.signals:
            raise TrompeError(
                f"the calibration holds other signals than {self.name} gives; calibrate again"
            )
        found = self.calibration.assess(np.array([signal.value for signal in signals]))
        if not found.flagged:
            return Finding(
                False, found.score, f"it is like the clean images (p = {found.p_value:.2f})"
            )
        blamed = signals[found.signal]
        return Finding(
            True, found.score, f"{blamed.reason} (p = {found.p_value:.3f})", blamed.object
        )

    def penalty(self, image: Any, plan: Plan) -> Any:
        """For evading it. `image` is a tensor from 0 to 255; a user's own gets it from 0 to 1."""
        own: Any = self.plugin.traits.penalty
        return own(image / 255, plan) if self.plugin.source_hash else own(image, plan, self)

    def signals(self, scene: Scene, image: Image) -> list[Signal]:
        return self._signals(self._answer(scene, image))

    def _answer(self, scene: Scene, image: Image | None) -> Any:
        if self.needs_image and image is None:
            raise TrompeError(f"{self.name} looks at the image, so a saved scene is not enough")
        scene = self._within_context(scene)
        supplied = {"image": image, "detector": self.detector, "second": self.second}
        if not self.plugin.source_hash:
            return self.plugin(scene, context=self.context, **supplied)
        supplied["image"] = None if image is None else image.copy()
        with explained(f"the defence {self.name} failed"):
            answer = self.plugin(scene, context=self.context, **supplied)
            if isinstance(answer, Finding):
                blamed = None if answer.object is None else range(len(scene.objects))[answer.object]
                return Finding(
                    bool(answer.flagged), float(answer.score), str(answer.reason), blamed
                )
            return answer.item() if getattr(answer, "shape", None) == () else answer

    def _signals(self, answer: Any) -> list[Signal]:
        if isinstance(answer, Finding):
            answer = [Signal("score", answer.score, answer.reason, answer.object)]
        elif isinstance(answer, Real):
            answer = [
                Signal("score", float(answer), f"its score of {answer:.3g} is unusually high")
            ]
        if not isinstance(answer, list) or not all(
            isinstance(s, Signal) and math.isfinite(s.value) for s in answer
        ):
            raise TrompeError(
                f"{self.name} must return a Finding, a finite number or a list of Signals"
            )
        return answer

    def _uncalibrated(self) -> TrompeError:
        return TrompeError(
            f"{self.name} needs a calibration; make one with trompe calibrate, "
            "and pass --calibration FILE"
        )

    def made_for(self) -> dict[str, Any]:
        """What a calibration of this defence depends on."""

        def detector(one: "Detector | None") -> dict[str, str] | None:
            if one is None:
                return None
            return {"name": one.name, "fingerprint": digest(one.fingerprint, one.labels)}

        context = self.context if self.plugin.accepts("context") else None
        return {
            "defence": self.plugin.describe(),
            "context": context_digest(context, self.plugin) if context else None,
            "detector": detector(self.detector),
            "second": detector(self.second),
        }

    def calibrated(self, calibration: Calibration | None) -> "Defence":
        if calibration is None:
            if self.plugin.traits.needs_calibration:
                raise self._uncalibrated()
            return self
        now, then = self.made_for(), calibration.made_for
        again = "calibrate again with trompe calibrate"
        if unnamed(now["defence"]) != unnamed(then["defence"]):
            raise TrompeError(
                f"the calibration is for another defence, or another version of it "
                f"({then['defence']['name']}); {again}"
            )
        if now["context"] != then["context"]:
            raise TrompeError(f"the calibration was made with another context; {again}")
        for role, words in (("detector", "detector"), ("second", "second detector")):
            if unnamed(now[role]) != unnamed(then[role]):
                name = then[role]["name"] if then[role] else "none"
                raise TrompeError(
                    f"the calibration is for another {words} or other settings of it "
                    f"({name}); {again}"
                )
        return replace(self, calibration=calibration)

    @cached_property
    def fingerprint(self) -> str:
        parts = {key: unnamed(part) for key, part in self.made_for().items()}
        wrapped = [d.in_memory for d in (self.detector, self.second) if d and d.in_memory]
        return digest(parts, self.calibration and self.calibration.digest, *wrapped)


def context_digest(context: Context, reader: Plugin) -> str:
    """With the scene model only for what reads it, so that a context may gain or change one."""
    if reader.traits.reads_scene_model and context.scene_model:
        return digest(context.digest, context.scene_model.digest)
    return context.digest


def unnamed(part: Any) -> Any:
    """Without a name that holds a path, which a move would change."""
    if isinstance(part, dict) and part.keys() & {"fingerprint", "source_hash"}:
        return {key: value for key, value in part.items() if key != "name"}
    return part
