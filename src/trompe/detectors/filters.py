"""The gradient of what stands in front of a detector: `jpeg=` and `preprocess=`."""

import numpy as np
import torch
from torch import Tensor

from trompe.detectors.base import Filter
from trompe.detectors.tensors import as_image, as_tensor, resized_tensor, sent

_NUDGE = 8  # grey levels
_CHEQUER = 24  # pixels: wider than a filter reaches, and narrower than what it takes statistics of


def filtered(image: Tensor, one: Filter) -> Tensor:
    """Its true output, with its own gradient if it has one, and else with a measured one."""
    exact = as_tensor(one.apply(pixels := as_image(image)), image.device)
    if one.differentiable:
        smooth = one.differentiable(image / 255) * 255
    else:
        smooth = resized_tensor(image, exact.shape[1:])
        if one.may_change_colours and image.requires_grad:
            smooth = (_slopes(one, pixels, exact) * smooth[:, None]).sum(0)
    return smooth + (exact - smooth).detach()


def _slopes(one: Filter, pixels: np.ndarray, exact: Tensor) -> Tensor:
    """[in,out,H,W]: how each channel answers a nudge to each. That is exact for a change of
    colours, such as a negative, and close to the identity for a blur. Half of it is the image's
    mean, which bridges the flat steps of a quantiser.
    """
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    nudge = np.where((rows // _CHEQUER + columns // _CHEQUER) % 2, _NUDGE, -_NUDGE)
    slopes = []
    for channel in range(3):
        nudged = pixels.copy()
        nudged[..., channel] = (pixels[..., channel] + nudge).clip(0, 255)
        moved = nudged[..., channel].astype(np.float32) - pixels[..., channel]
        cause = resized_tensor(sent(moved[None], exact.device), exact.shape[1:])
        slope = (as_tensor(one.apply(nudged), exact.device).float() - exact) * cause / _NUDGE**2
        slopes.append((slope + slope.mean((1, 2), keepdim=True)) / 2)
    return torch.stack(slopes)
