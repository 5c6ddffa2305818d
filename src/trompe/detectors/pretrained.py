"""What the detectors of transformers share: a model and a processor, saved as a folder."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

from trompe.detectors.base import Detector
from trompe.detectors.frozen import private_copy
from trompe.detectors.hardware import Hardware
from trompe.detectors.network import Network, Trainee
from trompe.detectors.weights import weights_digest
from trompe.storage.hub import load_pretrained, save_pretrained


class Pretrained(Detector):
    model: Any
    hardware: Hardware
    saved_processor: Any  # these two as they came
    saved_dtype: Any

    def around(self, model: Any) -> Network:
        raise NotImplementedError

    def build_trainee(self) -> Trainee:
        model = copy.deepcopy(self.model)
        save = partial(save_pretrained, model, self.saved_dtype, self.saved_processor)
        return Trainee.of(self.around(model), save)

    def read_weights(self, path: Path) -> str:
        model = load_pretrained(type(self.model), str(path))
        self.model = private_copy(model, self.hardware.device)
        return weights_digest(self.model)
