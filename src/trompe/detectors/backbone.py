"""An image classifier of timm as a surrogate. It finds no objects, but has features to steer."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trompe.datasets import Dataset, load_dataset
from trompe.detectors.base import Detector, Predictions
from trompe.detectors.frame import Frame
from trompe.detectors.frozen import freeze, with_norms_folded
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Candidates, Network
from trompe.detectors.prototypes import Prototypes, built_in, measured
from trompe.detectors.tensors import as_tensor
from trompe.detectors.weights import weights_digest
from trompe.errors import TrompeError, explained
from trompe.storage.hub import load_pretrained
from trompe.values.images import Image
from trompe.values.labels import Labels

NO_BOXES = "a backbone finds no boxes, so only the transfer perturber can use one"
_STRIDE = 16  # of the features that carry over best: parts of objects, and not yet their classes


def load(
    source: str,
    base: Path,
    hardware: Hardware,
    labels: list[str] | None,
    *,
    examples: Path | None = None,
) -> Detector:
    """`examples` is a dataset, whose training photographs show what its labels look like."""
    from transformers import AutoModel

    folder = base / Path(source).expanduser()
    place = str(folder) if folder.is_dir() else source if "/" in source else f"timm/{source}"
    loaded = load_pretrained(AutoModel, place)
    with explained(f"timm:{source} is not a convolutional model of timm's"):
        settings = loaded.config.pretrained_cfg
        backbone = Backbone(f"timm:{source}", loaded.timm_model, settings, hardware)
    if examples:
        backbone.learn(load_dataset(base / examples.expanduser()))
    elif known := place.startswith("timm/") and built_in(place.removeprefix("timm/")):
        backbone.keep(known)
    return backbone


class Backbone(Detector):
    prototypes: Prototypes | None = None

    def __init__(self, name: str, model: Any, settings: dict[str, Any], hardware: Hardware) -> None:
        from timm.models import FeatureListNet

        strides = [level["reduction"] for level in model.feature_info]
        self.model = FeatureListNet(model, (strides.index(_STRIDE),)).to(hardware.device).eval()
        self.settings, self.hardware = settings, hardware
        super().__init__(name, (), 1.0, {"weights": weights_digest(self.model)})

    def knows(self, label: str | None) -> bool:
        return self.prototypes is not None and label in self.prototypes.labels

    def keep(self, prototypes: Prototypes) -> None:
        self.prototypes, self.identity["prototypes"] = prototypes, prototypes.source

    def learn(self, examples: Dataset) -> None:
        self.keep(measured([examples], self.describe_crop))

    @torch.no_grad()
    def describe_crop(self, crop: Image) -> NDArray[np.float32]:
        network: Any = self.network()
        features = network.features(as_tensor(crop, self.hardware.device)[None])
        return features[0].flatten(1).T.cpu().numpy()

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
