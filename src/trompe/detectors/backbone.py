"""An image classifier of timm as a surrogate. It finds no objects, but has features to disturb."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from trompe.detectors.base import Detector, Predictions
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze, with_norms_folded
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained
from trompe.storage.hub import load_pretrained
from trompe.values.images import Image
from trompe.values.labels import Labels

NO_BOXES = "a backbone finds no boxes, so only the transfer perturber can use one"
_STRIDE = 16  # of the features that carry over best: parts of objects, and not yet their classes


def load(source: str, base: Path, hardware: Hardware, labels: list[str] | None) -> Detector:
    from transformers import AutoModel

    folder = base / Path(source).expanduser()
    place = str(folder) if folder.is_dir() else source if "/" in source else f"timm/{source}"
    loaded = load_pretrained(AutoModel, place)
    with explained(f"timm:{source} is not a convolutional model of timm's"):
        return Backbone(f"timm:{source}", loaded.timm_model, loaded.config.pretrained_cfg, hardware)


class Backbone(Detector):
    def __init__(self, name: str, model: Any, settings: dict[str, Any], hardware: Hardware) -> None:
        from timm.models import FeatureListNet

        strides = [level["reduction"] for level in model.feature_info]
        self.model = FeatureListNet(model, (strides.index(_STRIDE),)).to(hardware.device).eval()
        self.settings, self.hardware = settings, hardware
        super().__init__(name, (), 1.0, {"weights": weights_digest(self.model)})

    def predict(self, image: Image, threshold: float) -> Predictions:
        return Predictions(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))

    def keeping(self, labels: Labels) -> Self:
        return self

    def build_network(self) -> Network:
        return Features(self)


class Features(Network):
    takes_any_size = True

    def __init__(self, backbone: Backbone) -> None:
        self.hardware = hardware = backbone.hardware
        probe = torch.linspace(-1, 1, 3 * 64 * 64, device=hardware.device).view(1, 3, 64, 64)
        self.model = freeze(with_norms_folded(backbone.model, lambda m: m(probe)[0]), hardware)
        self.mean, self.std = (
            probe.new_tensor(backbone.settings[key])[:, None, None] * 255 for key in ("mean", "std")
        )

    def frame(self, height: int, width: int) -> Frame:
        return Frame((height, width), (height, width))

    def __call__(self, canvases: Tensor) -> list[Candidates]:
        raise TrompeError(NO_BOXES)

    def features(self, canvases: Tensor) -> Tensor:
        """[B,C,h,w]."""
        return self.model((canvases - self.mean) / self.std)[0].float()
