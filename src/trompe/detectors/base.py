"""What every detector is: an 8-bit RGB image goes in, and a scene comes out."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, overload

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat

from trompe.detectors.hardware import without_tf32
from trompe.errors import TrompeError, explained
from trompe.storage.digests import digest
from trompe.values.boxes import Floats, Ints, as_array
from trompe.values.images import Image, ImageLike, is_batch, load_image, through_jpeg
from trompe.values.labels import Labels
from trompe.values.scene import Object, Scene

if TYPE_CHECKING:
    from trompe.detectors.network import Network, Trainee

FAINT_SCORE, _MOST_FAINT = 0.05, 100  # AP counts more than a detector would report
UNUSED_LABELS = ("", "n/a", "__background__")
Side = Annotated[int, Field(ge=32, le=8192)]  # the option `size`


def _for_each_channel(given: Any) -> Any:
    parts = given if isinstance(given, list | tuple) else str(given).split("/")
    if len(parts) not in (1, 3):
        raise ValueError("give one number, or three, as in 123.7/116.3/103.5")
    return list(parts) * (3 // len(parts))


def _in_grey_levels(deviations: tuple[float, ...]) -> tuple[float, ...]:
    if min(deviations) < 1:
        raise ValueError("it is in grey levels, at least 1; multiply 0.229 and the like by 255")
    return deviations


# The options `mean` and `std`.
Levels = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_for_each_channel)]
Deviations = Annotated[Levels, AfterValidator(_in_grey_levels)]


class Predictions(NamedTuple):
    boxes: Floats  # [N,4], in the image's pixels
    scores: Floats  # [N]
    classes: Ints  # [N], positions in the model's own table of labels


class Filter(NamedTuple):
    """What a detector sees each image through. `differentiable` takes [3,H,W], from 0 to 1."""

    apply: Callable[[Image], Image]
    may_change_colours: bool = False
    differentiable: Callable[[Any], Any] | None = None


class Detector:
    """A family supplies `predict`, and `build_network` if it can give gradients. To be hardened,
    it adds `build_trainee` and `read_weights`.
    """

    suffix = ""  # of the file that its trainee writes; none for a folder

    only_aims = False  # as a surrogate it serves for labels, and takes no turn at hiding
    in_memory: str | None = None  # the fingerprint of all the state of an object that was wrapped

    def __init__(
        self, name: str, classes: Iterable[str], threshold: float, identity: dict[str, Any]
    ) -> None:
        self.name = name
        self.classes = Labels(classes, name)  # the model's own table, unused entries too
        self.labels = Labels((c for c in self.classes if c.lower() not in UNUSED_LABELS), name)
        self.threshold = threshold
        self.identity = identity  # what decides its answers: weights and settings, never paths
        self.filters: tuple[Filter, ...] = ()
        self.network = cache(self.build_network)  # shared with this detector's narrowed copies

    def predict(self, image: Image, threshold: float) -> Predictions:
        """The model's ordinary inference."""
        raise NotImplementedError

    def build_network(self) -> "Network":
        """A private, differentiable copy of the model."""
        raise NotImplementedError

    def build_trainee(self) -> "Trainee":
        raise TrompeError("it has no weights to train")

    def read_weights(self, path: Path) -> str:
        """Take the model that a trainee wrote in place of its own, and give that one's digest."""
        raise NotImplementedError

    def reopened(self, path: Path) -> Self:
        """The same detector, with the weights of that file."""
        other = copy.copy(self)
        other.identity = self.identity | {"weights": other.read_weights(path)}
        other.network = cache(other.build_network)
        return other

    def check_pixels(self, image: Image) -> str | None:
        """Where we choose how the model is fed: how, and what a trial shows. Raises if wrongly."""
        return None

    def detect(self, image: ImageLike, threshold: float | None = None) -> Scene:
        """What the detector reports, by falling score."""
        pixels = load_image(image)
        height, width = pixels.shape[:2]
        with explained(f"{self.name} failed"), without_tf32():
            for one in self.filters:
                pixels = one.apply(pixels)
            found = self.predict(pixels, self.threshold if threshold is None else threshold)
            if not all(0 <= position < len(self.classes) for position in found.classes):
                last = len(self.classes) - 1
                raise TrompeError(f"it gave a class outside 0 to {last}; check its labels")
            stretch = np.tile([width / pixels.shape[1], height / pixels.shape[0]], 2)
            boxes = (as_array(found.boxes) * stretch).clip(0, [width, height, width, height])
            boxes[:, 2:] = boxes[:, 2:].clip(boxes[:, :2])  # some heads can cross the corners
            order = np.argsort(-np.asarray(found.scores), kind="stable")
            objects = (
                Object(self.classes[found.classes[row]], boxes[row], found.scores[row])
                for row in order
            )
            return Scene(width, height, tuple(o for o in objects if o.label in self.labels))

    @overload
    def __call__(self, image: list[Any], threshold: float | None = None) -> list[Scene]: ...
    @overload
    def __call__(self, image: ImageLike, threshold: float | None = None) -> Scene: ...
    def __call__(self, image: Any, threshold: float | None = None) -> Scene | list[Scene]:
        """A scene for an image, and a list of them for a list or a batch."""
        if is_batch(image):
            return [self.detect(one, threshold) for one in image]
        return self.detect(image, threshold)

    def detect_faint(self, image: Image) -> Scene:
        """What it reports, and after that what AP also counts."""
        faint = self.detect(image, min(FAINT_SCORE, self.threshold))
        count = max(len(self.reported(faint).objects), _MOST_FAINT)
        return replace(faint, objects=faint.objects[:count])

    def reported(self, faint: Scene) -> Scene:
        return replace(faint, objects=tuple(o for o in faint.objects if o.score >= self.threshold))

    def keeping(self, labels: Labels) -> Self:
        """The same detector, reporting only these labels, all of which it must know."""
        if missing := [label for label in labels if label not in self.labels]:
            raise TrompeError(
                f"{self.name} lacks the labels {', '.join(missing[:8])} of {labels.owner}; "
                "name its labels with labels=FILE, or make a context that fits with "
                "trompe context build"
            )
        narrowed = copy.copy(self)
        narrowed.labels = Labels((label for label in self.labels if label in labels), self.name)
        return narrowed

    def named(self, name: str) -> Self:
        other = copy.copy(self)
        other.name = name
        return other

    def behind(self, one: Filter, **identity: Any) -> Self:
        """The same detector, seeing each image only through this."""
        filtered = copy.copy(self)
        filtered.filters = (*self.filters, one)
        filtered.identity = {**self.identity, **identity}
        return filtered

    def behind_jpeg(self, quality: int) -> Self:
        return self.behind(Filter(lambda image: through_jpeg(image, quality)), jpeg=quality)

    @property
    def threshold_log_odds(self) -> float:
        """What a loss aims past. It stays finite for a threshold of 0 or 1."""
        score = min(max(self.threshold, 0.01), 0.99)
        return math.log(score / (1 - score))

    @property
    def fingerprint(self) -> str:
        return digest(self.identity, self.classes, self.threshold)

    @property
    def key(self) -> str:
        """What its stored work is filed under."""
        return digest(self.fingerprint, self.in_memory) if self.in_memory else self.fingerprint

    def shares_weights(self, other: "Detector") -> bool:
        return self.identity["weights"] == other.identity["weights"]

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "threshold": self.threshold, **self.identity}

    def __repr__(self) -> str:
        return f"<Detector {self.name}>"
