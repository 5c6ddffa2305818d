"""ZQA's defence: every two reported objects must have been seen together in training."""

import numpy as np

from trompe.context import Context
from trompe.defences.finding import Finding
from trompe.values.labels import same_label
from trompe.values.scene import Scene


def check_clique(scene: Scene, context: Context) -> Finding:
    """The score is 1 / (1 + G) for the rarest pair, so each threshold on it is some η."""
    if not context.box_counts.any():
        return Finding(False, 0.0, "no context checks it")
    cooccurrence = context.cooccurrence
    pair = cooccurrence.rarest_pair(scene.labels)
    if pair is None:
        return Finding(False, 0.0, "there are fewer than two objects, so no pair can be odd")
    score = 1 / (1 + pair.times)
    if pair.times > cooccurrence.eta:
        return Finding(False, score, f"every pair is known; the rarest: {pair}")

    in_pair = [
        same_label(name, pair.first) or same_label(name, pair.second) for name in scene.labels
    ]
    conflicts = cooccurrence.conflicts(scene.labels)
    blamed = max(np.flatnonzero(in_pair), key=lambda at: (conflicts[at], -scene.objects[at].score))
    needed = f", and more than {cooccurrence.eta:g} are needed" if cooccurrence.eta else ""
    return Finding(True, score, f"{pair} in {context.name}{needed}", int(blamed))
