"""The transfer perturber with one ingredient left out, for transfer-ablation.toml."""

import numpy as np
from torch.nn import functional

from trompe.detectors.frame import top_left
from trompe.detectors.tensors import resized_tensor
from trompe.perturbers.transfer import Recipe, following
from trompe.perturbers.views import Mosaic


def whole_image(image, boxes, attention, canvas, rng):
    frame = top_left(*image.shape[1:], canvas)
    picture = functional.pad(resized_tensor(image, frame.size), frame.padding, value=114)
    return Mosaic(picture[None], frame.to_canvas(boxes), np.arange(len(boxes)))


no_views = following(Recipe(views=whole_image))
no_softening = following(Recipe(sharpness=None))
no_parts = following(Recipe(parts=0))
no_calming = following(Recipe(calming=0))
