"""A detector of coloured squares that needs no weights, for tests that run the whole path.

Each 16-pixel cell is one candidate. A label's logit is the cell's agreement with that label's own
faint pattern, so a few grey levels can turn any label into any other.
"""

import numpy as np
import torch

from trompe.values.labels import COCO_LABELS

LABELS = ["person", "cup", "spoon", "zebra", "giraffe", "bench", "car", "bird"]
CELL = 16


class Toy(torch.nn.Module):
    threshold = 0.5
    one_to_one = True

    def __init__(self, seed=0, gain=1.0, labels=None):
        super().__init__()
        self.labels = list(labels or LABELS)
        self.match = torch.nn.Conv2d(3, len(self.labels), CELL, stride=CELL)
        with torch.no_grad():
            weights = np.stack([pattern(label, seed) for label in self.labels])
            self.match.weight[:] = torch.tensor(weights).permute(0, 3, 1, 2) * gain * 0.35
            self.match.bias[:] = -4

    def candidates(self, images):
        logits = self.match(images)
        rows, columns = logits.shape[2:]
        corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) * CELL
        boxes = torch.cat([corners, corners + CELL], 1).to(images)
        return boxes.expand(len(images), -1, -1), logits.flatten(2).transpose(1, 2)

    def detect(self, image):
        pixels = torch.tensor(image, device=self.match.weight.device).permute(2, 0, 1) / 255
        boxes, logits = self.candidates(pixels[None])
        scores, classes = logits[0].sigmoid().max(1)
        return boxes[0], classes, scores


def CocoToy():
    """One that the built-in context fits."""
    return Toy(labels=COCO_LABELS)


def pattern(label, seed=0):
    """±1, with no mean, so that flat grey scores nothing."""
    rng = np.random.default_rng([seed, *label.lower().encode()])
    return rng.permutation(np.resize([-1.0, 1.0], CELL * CELL * 3)).reshape(CELL, CELL, 3)


def picture(labels, seed=0, size=(64, 96)):
    """An image with these objects in random cells, and their boxes."""
    rng = np.random.default_rng(seed)
    image = rng.normal(128, 2, (*size, 3))
    columns = size[1] // CELL
    cells = rng.choice((size[0] // CELL) * columns, len(labels), replace=False)
    boxes = []
    for label, cell in zip(labels, cells, strict=True):
        top, left = int(cell // columns * CELL), int(cell % columns * CELL)
        image[top : top + CELL, left : left + CELL] += pattern(label) * rng.uniform(5.5, 7)
        boxes.append([left, top, left + CELL, top + CELL])
    return image.round().astype(np.uint8), boxes
