"""The scene check: each label should suit its box, and the size, place and labels of the rest."""

import math

import numpy as np

from trompe.context import Context
from trompe.context.scene_model import SceneModel, in_shares, questions_about, without_labels
from trompe.context.scene_network import ABSENT, Questions
from trompe.defences.finding import Finding
from trompe.plugins.traits import declares
from trompe.values.scene import Scene

PASSED = "nothing is too odd; at worst, "


@declares(needs_size=True, reads_scene_model=True)
def check_scene(scene: Scene, context: Context) -> Finding:
    """The score is in nats: that of the oddest object, or of all the labels, if that is more."""
    model = context.require_scene_model("the scene check")
    if not scene.objects:
        return Finding(False, 0.0, "there are no objects, so none can be odd")
    labels = np.array([model.labels.positions(scene.labels)])
    boxes, aspect = in_shares(scene.boxes[None], scene.width, scene.height)
    found = model.surprises(labels, boxes, aspect)
    one_stands_out = found.of_oddest[0] >= found.of_all[0]
    surprises = (found.in_company if one_stands_out else found.by_boxes)[0]
    blamed = int(surprises.argmax())
    asked = questions_about(np.array([0]), np.array([blamed]), labels, boxes, aspect)
    label = int(labels[0, blamed])
    if one_stands_out:
        reason = f"{_one(model.labels[label])} that size, {_company(model, asked, label)}"
    else:
        asked = without_labels(asked)
        reason = (
            f"the labels suit their boxes at {_odds(surprises.mean())} each, "
            f"and least {_one(model.labels[label])} that size and shape"
        )
    reason += f": {_odds(surprises[blamed])}"
    if (likeliest := int(model.log_chances(asked).argmax())) != label:
        reason += f"; likelier: {model.labels[likeliest]}"
    if (score := float(found.scores[0])) > model.threshold:
        return Finding(True, score, reason, blamed)
    return Finding(False, score, PASSED + reason)


def _company(model: SceneModel, asked: Questions, label: int) -> str:
    """Names the label without which the object would be least odd."""
    others = asked.other_labels
    if not len(kinds := np.unique(others[others != ABSENT])):
        return "on its own"
    repeated = Questions._make(part.repeat(len(kinds), axis=0) for part in asked)
    without = repeated._replace(other_labels=np.where(others == kinds[:, None], ABSENT, others))
    kind = kinds[model.log_chances(without)[:, label].argmax()]
    name, number = model.labels[kind], (others == kind).sum()
    if number > 1:
        return f"beside {number} × {name}"
    return f"beside another {name}" if kind == label else f"beside {_one(name)}"


def _one(label: str) -> str:
    if label.endswith("s") and not label.endswith(("ss", "us")):  # skis, scissors
        return label
    return f"{'an' if label[0].lower() in 'aeiou' else 'a'} {label}"


def _odds(surprise: float) -> str:
    return f"1 in {float(f'{math.exp(surprise):.2g}'):,.12g}"
