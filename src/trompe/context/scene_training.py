"""Training the scene model on annotations, spoilt as a detector would spoil them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from trompe.context.layouts import Layouts
from trompe.context.scene_model import SceneModel
from trompe.context.scene_network import (
    ABSENT,
    MOST_OBJECTS,
    UNKNOWN,
    Inputs,
    Questions,
    Singles,
    inputs,
    logits,
    weight_shapes,
)
from trompe.storage.archives import Arrays
from trompe.storage.digests import generator
from trompe.values.boxes import Floats, Ints, to_corners

_BATCH = 256
_STEPS_AT_ONCE = 8  # whose questions are drawn together
_RATE, _DECAY = 4e-3, 0.05
_PASSES = 40  # how often each box is asked about, unless that takes too many steps or too few
_FEWEST_STEPS, _MOST_STEPS = 120, 20_000
_FEWEST_IMAGES = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 3_000
_HELD_OUT_SCENES = 3_000  # few images are each spoilt in many ways


class Unlearnable(Exception):
    """Why these annotations cannot support a scene model."""


class Annotated(NamedTuple):
    layouts: Layouts
    corners: Singles  # [boxes, 4]
    aspects: Singles  # [layouts]


def train_scene_model(layouts: Layouts, image_sizes: Ints, seed: int) -> SceneModel:
    rng = generator(seed, "scene model")
    images = rng.permutation(np.flatnonzero(layouts.sizes))
    if len(images) < _FEWEST_IMAGES:
        raise Unlearnable(f"one takes {_FEWEST_IMAGES} images with boxes, not {len(images)}")
    if layouts.label_ids.min() == layouts.label_ids.max():
        raise Unlearnable("with one label there is nothing for it to tell apart")
    corners = to_corners(layouts.stored_centres.astype(np.float64)).clip(0, 1)
    aspects = np.log(image_sizes[:, 0] / image_sizes[:, 1])
    known = Annotated(layouts, corners.astype(np.float32), aspects.astype(np.float32))
    held_out, training = np.split(images, [min(int(len(images) * _HELD_OUT_SHARE), _MOST_HELD_OUT)])

    boxes = int(layouts.sizes[training].sum())
    width = 192 if boxes > 50_000 else 96 if boxes > 2_000 else 48
    steps = min(max(boxes * _PASSES // _BATCH, _FEWEST_STEPS), _MOST_STEPS)
    import torch

    with torch.inference_mode(False), torch.enable_grad():  # whatever the caller has set
        weights = _fitted_weights(known, training, steps, width, rng)
    halved = {name: array.astype(np.float16) for name, array in weights.items()}
    return _tested(SceneModel(layouts.labels, halved, np.zeros(0)), known, held_out, rng)


def _tested(model: SceneModel, known: Annotated, images: Ints, rng: Generator) -> SceneModel:
    """The model with its held-out scores, if it guesses those images' labels better than their
    frequencies do, by two standard errors.
    """
    repeated = np.tile(images, _HELD_OUT_SCENES // len(images))
    labels, boxes = as_detected(known, repeated, rng)
    found = model.surprises(labels, boxes, known.aspects[repeated])
    gains = (-_log_frequencies(known.layouts)[labels] - found.in_company) * found.present
    by_image = (gains.sum(axis=1) / found.present.sum(axis=1)).reshape(-1, len(images)).mean(axis=0)
    if not by_image.mean() > 2 * by_image.std() / math.sqrt(len(images)):
        raise Unlearnable(
            f"on {len(images):,} held-out images, boxes and company told no more of a label "
            "than its frequency does"
        )
    return replace(model, held_out=np.sort(found.scores))


def _log_frequencies(layouts: Layouts) -> Floats:
    counts = np.bincount(layouts.label_ids, minlength=len(layouts.labels)) + 1
    return np.log(counts / counts.sum())


def as_detected(known: Annotated, images: Ints, rng: Generator) -> tuple[Ints, Singles]:
    """[images, objects] labels and their boxes. Those present come first, and one at least is."""
    sizes, slots = known.layouts.sizes[images, None], np.arange(MOST_OBJECTS)
    first = rng.integers(sizes)
    rows = known.layouts.starts[images, None] + (first + slots) % sizes
    boxes = known.corners.take(rows, axis=0)
    sides = np.sqrt((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))
    # Each image meets another detector, from one that sees all to one that misses small things.
    half_seen = rng.uniform(-0.05, 0.15, sizes.shape).clip(0)
    chance = sides**2 / (sides**2 + half_seen**2 + 1e-12) * rng.uniform(0.8, 1, sizes.shape)
    doubled = (slots >= sizes) & (slots < 2 * sizes)
    chance *= (slots < sizes) + doubled * rng.uniform(-0.1, 0.15, sizes.shape)
    lead = rng.random(rows.shape) - chance
    order = np.argsort(lead, axis=1)
    each = np.arange(len(images))[:, None]
    count = np.maximum((lead < 0).sum(axis=1, keepdims=True), 1)
    order = order[:, : count.max()]
    rows, doubled = rows[each, order], doubled[each, order]
    boxes = known.corners.take(rows, axis=0)
    spread = np.where(doubled, np.float32(0.3), np.float32(0.07))[..., None]
    shake = (2 * rng.random(boxes.shape, dtype=np.float32) - 1) * spread
    boxes = (boxes + shake * np.tile(boxes[..., 2:] - boxes[..., :2], 2)).clip(0, 1)
    mirrored = rng.random(len(images)) < 0.5
    boxes[mirrored, :, ::2] = 1 - boxes[mirrored, :, 2::-2]
    return np.where(slots[: rows.shape[1]] < count, known.layouts.label_ids[rows], ABSENT), boxes


def _questions(known: Annotated, images: Ints, rng: Generator) -> tuple[Questions, Ints]:
    """One object of each image is asked about, and in some a share of the labels is not told."""
    labels, boxes = as_detected(known, images, rng)
    each, present = np.arange(len(images)), labels != ABSENT
    asked = rng.integers(present.sum(axis=1))
    answers = labels[each, asked]
    untold = rng.random(labels.shape) < rng.uniform(-1, 1.3, (len(images), 1))
    labels[untold & present] = UNKNOWN
    labels[each, asked] = ABSENT
    return Questions(boxes[each, asked], known.aspects[images], boxes, labels), answers


def _fitted_weights(
    known: Annotated, images: Ints, steps: int, width: int, rng: Generator
) -> Arrays:
    """By AdamW, written out: importing torch's own takes longer than a small dataset's training."""
    import torch
    from torch.nn.functional import cross_entropy, embedding

    labels = len(known.layouts.labels)
    shapes = weight_shapes(labels, width)
    start = {
        name: rng.normal(0, 0.7 / math.sqrt(shape[0]), shape) * (len(shape) > 1)
        for name, shape in shapes.items()
    }
    start["neighbour"] = rng.normal(0, 0.5, shapes["neighbour"])
    start["label"] *= 0.1
    start["label_bias"] = _log_frequencies(known.layouts)
    flat = np.concatenate([array.ravel() for array in start.values()]).astype(np.float32)
    ends = np.cumsum([array.size for array in start.values()])[:-1]
    arrays = {
        n: part.reshape(shapes[n]) for n, part in zip(shapes, np.split(flat, ends), strict=True)
    }
    weights = {name: torch.from_numpy(array).requires_grad_() for name, array in arrays.items()}
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    # A crowded image has more to teach, though less than its number of boxes would say.
    odds = np.cumsum(np.sqrt(known.layouts.sizes[images]))
    for step in range(steps):
        if not (turn := step % _STEPS_AT_ONCE):
            drawn = np.searchsorted(odds, rng.uniform(0, odds[-1], _BATCH * _STEPS_AT_ONCE))
            asked, answers = _questions(known, images[drawn], rng)
            seen = inputs(asked, labels)
        batch = slice(turn * _BATCH, (turn + 1) * _BATCH)
        tensors = Inputs(*(torch.from_numpy(part[batch]) for part in seen))
        loss = cross_entropy(
            logits(weights, tensors, torch.relu, embedding), torch.from_numpy(answers[batch]).long()
        )
        slopes = torch.autograd.grad(loss, list(weights.values()))
        slope = torch.cat([part.reshape(-1) for part in slopes]).numpy()
        rate = _RATE * min((step + 1) / 20, 1 - step / steps)
        # The small terms keep the moments of idle weights from becoming subnormal, and slow.
        mean += 0.1 * (slope - mean) + 1e-20
        square += max(0.01, 1 / (step + 1)) * (slope * slope + 1e-14 - square)
        flat -= rate * (mean / np.sqrt(square) + _DECAY * flat)
    return arrays
