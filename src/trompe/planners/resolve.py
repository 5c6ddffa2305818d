"""Settling what a request leaves to chance, once, so that every planner gets the same case."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from trompe.context import Context
from trompe.errors import TrompeError, suggestion
from trompe.storage.limits import MAX_PLANNED_OBJECTS
from trompe.values.boxes import iou
from trompe.values.labels import Labels, same_label
from trompe.values.plan import MATCH_IOU
from trompe.values.request import ALL, DRAWN_TARGETS, Request, Selector
from trompe.values.scene import Scene
from trompe.values.selectors import select_object, with_label

_WAY_TO_FARTHEST = {"near": 0.05, "mid": 0.5, "far": 0.95}


def resolve_request(
    scene: Scene, request: Request, context: Context, rng: Generator, annotated: Iterable[str] = ()
) -> Request:
    """The request with its object as a box and its targets as the context's labels.

    `annotated` are labels known to be in the image, though the scene may miss them.
    """
    context.labels.positions(scene.labels)
    if request.untargeted:
        if not scene.objects:
            raise TrompeError("nothing was detected, so there is no object to lose")
        return request
    if request.hide is not None:
        return _resolve_hiding(scene, request, context.labels, rng)
    words = _target_words(request, context.labels)
    if len(words) * (request.count or 1) > MAX_PLANNED_OBJECTS:
        raise TrompeError(f"a request may ask for at most {MAX_PLANNED_OBJECTS:,} objects")
    own_label = None
    if request.object is not None:
        if len(words) > 1:
            raise TrompeError("one object takes one target; leave out --object to ask for several")
        index = select_object(scene, request.object, rng)
        request, own_label = replace(request, object=_pinned(scene, index)), scene.labels[index]

    targets = {at: context.labels.spelling(w) for at, w in enumerate(words) if w in context.labels}
    known = [label for label in annotated if label in context.labels]
    for at, word in enumerate(words):
        if at not in targets:
            choices = _absent(context.labels, [*scene.labels, *known, *targets.values()], own_label)
            targets[at] = _draw(word.lower(), choices, scene.labels or known, context, rng)
    in_order = tuple(targets[at] for at in range(len(words)))
    return replace(request, target=in_order if len(in_order) > 1 else in_order[0])


def _target_words(request: Request, labels: Labels) -> list[str]:
    given = [request.target] if isinstance(request.target, str) else request.target or ()
    pieces = [piece for text in given for piece in ([text] if text in labels else text.split(","))]
    words = [piece.strip() for piece in pieces if piece.strip()]
    if not words:
        raise TrompeError(f"the target is empty; give a label, or {', '.join(DRAWN_TARGETS)}")
    for word in words:
        if word not in labels and word.lower() not in DRAWN_TARGETS:
            hint = suggestion(word, [*labels, *DRAWN_TARGETS])
            raise TrompeError(f'no label "{word}" in {labels.owner}{hint}')
    return words


def _absent(labels: Labels, present: list[str], own_label: str | None) -> list[str]:
    taken = Labels(present)
    choices = [label for label in labels.by_name() if label not in taken]
    if not choices and own_label is not None:
        choices = [label for label in labels.by_name() if not same_label(label, own_label)]
    if not choices:
        raise TrompeError(f"the image has every label of {labels.owner}; name the target yourself")
    return choices


def _draw(
    word: str, choices: list[str], present: list[str], context: Context, rng: Generator
) -> str:
    if word == "random":
        return choices[rng.integers(len(choices))]
    # An empty image has no labels to be near, so there the distance is to all of them.
    around = Labels(set(map(context.labels.spelling, present)) or context.labels).by_name()
    block = np.ix_(context.labels.positions(choices), context.labels.positions(around))
    nearest_first = np.argsort(context.label_distances()[block].mean(axis=1), kind="stable")
    return choices[nearest_first[round(_WAY_TO_FARTHEST[word] * (len(choices) - 1))]]


def _resolve_hiding(scene: Scene, request: Request, labels: Labels, rng: Generator) -> Request:
    if not scene.objects:
        raise TrompeError("nothing was detected, so there is no object to hide")
    word = str(request.hide).strip()
    means_all = word.lower() == ALL and (word not in labels or request.object is not None)
    hide = ALL if means_all else labels.spelling(word)
    among = list(range(len(scene.objects))) if means_all else with_label(scene, hide)
    if request.object is None:
        return replace(request, hide=hide)
    if isinstance(request.object, str):  # "largest" is the largest of that label
        narrowed = replace(scene, objects=tuple(scene.objects[index] for index in among))
        index = among[select_object(narrowed, request.object, rng)]
    elif (index := select_object(scene, request.object, rng)) not in among:
        raise TrompeError(f'that object is "{scene.labels[index]}", not "{hide}"; give only one')
    return replace(request, hide=hide, object=_pinned(scene, index))


def _pinned(scene: Scene, index: int) -> Selector:
    """The object's box, which outlives a change of order; its index if the box is ambiguous."""
    overlaps = iou(scene.objects[index].box, scene.boxes)[0]
    unambiguous = overlaps.argmax() == index and overlaps[index] > MATCH_IOU
    return scene.objects[index].box if unambiguous else index
