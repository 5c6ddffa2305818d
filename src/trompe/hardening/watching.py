"""What a model gains and pays, on the photographs that were set aside. By ordinary inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trompe.context.fitting import NO_CONTEXT
from trompe.datasets.load import Photographs
from trompe.detectors.base import Detector
from trompe.engine.run import run
from trompe.engine.setup import Setup
from trompe.engine.store import Record, Store
from trompe.errors import TrompeError
from trompe.studies.accuracy import as_rows, as_truth, evaluate, matches
from trompe.studies.results import Truth
from trompe.studies.stats import Rate
from trompe.values.images import load_image, pixel_digest
from trompe.values.request import ALL, Request
from trompe.values.scene import Scene

_MOST_CLEAN, _FEWEST_CLEAN, _MOST_ATTACKED = 200, 8, 16
_STEPS, _FEWEST_STEPS = 20, 4
_STEP_COST = 3.5  # in inferences


class Effort(NamedTuple):
    clean: int  # photographs
    attacked: int
    steps: int

    @classmethod
    def within(cls, inferences: float) -> "Effort":
        steps = inferences / _STEP_COST
        # A short run takes fewer steps first, as one photograph's objects would show nothing.
        attacked = int(min(max(steps / _STEPS, min(steps / _FEWEST_STEPS, 5), 1), _MOST_ATTACKED))
        return cls(
            int(min(max(inferences / 3, _FEWEST_CLEAN), _MOST_CLEAN)),
            attacked,
            int(min(max(steps / attacked, _FEWEST_STEPS), _STEPS)),
        )

    @property
    def inferences(self) -> float:
        return self.clean + self.attacked * self.steps * _STEP_COST


class Watch:
    """With no annotations, the original's own reports stand in for them."""

    def __init__(self, original: Detector, photographs: Photographs, effort: Effort) -> None:
        self.effort, self.labels = effort, original.labels
        self.paths, self.truths, self.found = list[Path](), list[Truth](), list[Truth]()
        for path in photographs.paths:
            try:
                found = as_truth(original.detect(path))
                truth = photographs.truth(path)
            except TrompeError:
                continue
            self.paths.append(path)
            self.truths.append(found if truth is None else truth)
            self.found.append(found)
        if not any(self.found):
            raise TrompeError(
                f"{original.name} finds nothing in the {len(self.paths)} photographs that were set "
                "aside; give it photographs of its own kind"
            )

    def clean(self, detector: Detector) -> dict[str, Any]:
        """`threshold` is the one at which it makes as many reports as the original did."""
        scenes = [detector.detect_faint(load_image(path)) for path in self.paths]
        rows = [
            as_rows(((o.label, o.box, o.score) for o in s.objects), self.labels) for s in scenes
        ]
        scores = sorted((o.score for scene in scenes for o in scene.objects), reverse=True)
        return {
            "ap50": evaluate(list(zip(self.truths, rows, strict=True)), self.labels).map50,
            "reports": sum(score >= detector.threshold for score in scores),
            "threshold": min(scores[: sum(map(len, self.found))], default=None),
        }

    def surviving(self, detector: Detector, ladder: Sequence[int]) -> list[Rate]:
        """At each ε, the share of the original's reports that an attack fails to hide."""
        setup, request = Setup(detector, context=NO_CONTEXT), Request(hide=ALL)
        chosen = [pair for pair in zip(self.paths, self.found, strict=True) if pair[1]]
        groups: list[list[tuple[float, int]]] = [[] for _ in ladder]
        for path, found in chosen[: self.effort.attacked]:
            record = Record(Store(), image := load_image(path), picture := pixel_digest(image))
            left = _count(found, scene := record.scene(detector, picture))
            if left:
                record.case = setup.case(picture, scene, request)
            for eps, group in zip(ladder, groups, strict=True):
                if left:
                    method = setup.method(eps, options={"steps": self.effort.steps})
                    attacked = run(record, method, ())[0].picture
                    left = min(left, _count(found, record.scene(detector, attacked)))
                group.append((left, len(found)))
        return [Rate.pooled(group) for group in groups]


def _count(truth: Truth, scene: Scene) -> int:
    return sum(at >= 0 for at in matches(truth, scene))
