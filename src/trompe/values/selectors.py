"""Which object of a scene a request means."""

from dataclasses import replace

import numpy as np

from trompe.errors import TrompeError, Unattackable
from trompe.values.boxes import areas, iou
from trompe.values.labels import Labels, same_label
from trompe.values.plan import MATCH_IOU
from trompe.values.request import Request, Selector
from trompe.values.scene import Scene

CONFIDENT_SCORE = 0.85
_PLACES = {"leftmost": (0, -1), "rightmost": (0, 1), "topmost": (1, -1), "bottommost": (1, 1)}
_WORDS = ("largest", "smallest", "confident", "random", *_PLACES)


def select_object(scene: Scene, selector: Selector, rng: np.random.Generator) -> int:
    """The index in `scene` of the object that `selector` names."""
    if not scene.objects:
        raise TrompeError("nothing was detected, so there is no object to attack")
    if isinstance(selector, int):
        if 0 <= selector < len(scene.objects):
            return selector
        if str(selector) not in Labels(scene.labels):
            raise TrompeError(f"no object {selector}; the scene has 0 to {len(scene.objects) - 1}")
        selector = str(selector)
    if isinstance(selector, tuple):
        overlaps = iou(selector, scene.boxes)[0]
        if overlaps.max() <= MATCH_IOU:
            box = ",".join(f"{value:g}" for value in selector)
            raise TrompeError(f"no detected object at {box}; {_contents(scene)}")
        return int(overlaps.argmax())

    word, _, label = selector.partition(" ")
    word = word.lower().replace("-", "")
    if word not in _WORDS or selector in Labels(scene.labels):
        word, label = "", selector
    return _pick(scene, with_label(scene, label) if label else range(len(scene.objects)), word, rng)


def with_label(scene: Scene, label: str) -> list[int]:
    matching = [index for index, name in enumerate(scene.labels) if same_label(name, label)]
    if not matching:
        raise TrompeError(f'no detected object is "{label}"; {_contents(scene)}')
    return matching


def _pick(scene: Scene, among: list[int] | range, word: str, rng: np.random.Generator) -> int:
    indices = np.array(among)
    if word == "random":
        return int(rng.choice(indices))
    sizes = areas(scene.boxes[indices])
    scores = np.array([scene.objects[index].score for index in indices])
    if word in _PLACES:
        axis, direction = _PLACES[word]
        merit = direction * scene.centres[indices, axis]
    elif word in ("largest", "smallest"):
        merit = sizes if word == "largest" else -sizes
    elif word == "confident" and scores.max() > CONFIDENT_SCORE:
        merit = np.where(scores > CONFIDENT_SCORE, sizes, -1)
    else:
        merit = scores
    return int(indices[merit.argmax()])


def _contents(scene: Scene) -> str:
    return f"the scene has {', '.join(dict.fromkeys(scene.labels)) or 'no objects'}"


def narrowed(scene: Scene, request: Request, labels: Labels) -> tuple[Scene, Request]:
    """Keep to `labels`. An index goes on meaning the object that it means in the whole scene."""
    kept = [index for index, label in enumerate(scene.labels) if label in labels]
    if isinstance(chosen := request.object, int) and 0 <= chosen < len(scene.objects):
        if chosen not in kept:
            raise Unattackable(
                f'object {chosen} is "{scene.labels[chosen]}", which {labels.owner} lacks'
            )
        request = replace(request, object=kept.index(chosen))
    return scene.keeping(labels), request
