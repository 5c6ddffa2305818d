"""Conformal thresholds: a defence's signals on clean images, and what they say of a new one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trompe.errors import TrompeError
from trompe.storage.archives import Format, require_shape
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.values.boxes import Floats

CALIBRATION_FORMAT = Format("calibration", 1, "trompe calibrate")


class Assessment(NamedTuple):
    flagged: bool
    score: float
    p_value: float
    signal: int  # the one that stands out most


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`made_for` names the defence, the detector and any second one."""

    signals: tuple[str, ...]
    values: Floats  # [images, signals]
    false_alarms: float
    made_for: Mapping[str, Any]
    images: tuple[str, ...]  # digests of the photographs

    def __repr__(self) -> str:
        return f"<Calibration: {len(self.values)} images, {self.false_alarms:.1%} false alarms>"

    def assess(self, values: Floats) -> Assessment:
        """Full conformal prediction: the new image is scored by the same rule as the clean ones,
        a rule fitted to all of them alike. A clean image is then as likely to take any rank as
        another, so it is flagged with a chance of at most `false_alarms`.
        """
        pooled = np.vstack([self.values, values])
        middle, high = np.quantile(pooled, [0.5, 0.9], axis=0)
        spread = np.maximum(high - middle, 0.1 * pooled.std(axis=0) + 1e-12)
        excess = (pooled - middle) / spread
        scores = excess[:, 0] if len(self.signals) == 1 else np.linalg.norm(excess.clip(0), axis=1)
        p_value = float((scores >= scores[-1]).mean())
        flagged = p_value <= self.false_alarms + 1e-12
        return Assessment(flagged, float(scores[-1]), p_value, int(excess[-1].argmax()))

    @property
    def digest(self) -> str:
        return digest(self.signals, self.values.round(4).tolist(), self.false_alarms)

    def save(self, path: PathLike) -> None:
        header = {
            "signals": self.signals,
            "false_alarms": self.false_alarms,
            "made_for": dict(self.made_for),
            "images": self.images,
        }
        CALIBRATION_FORMAT.save(path, header, {"values": self.values})


def load_calibration(given: PathLike | Calibration, base: Path = Path()) -> Calibration:
    if isinstance(given, Calibration):
        return given
    with CALIBRATION_FORMAT.open(base / Path(given).expanduser()) as (header, arrays):
        signals = tuple(header["signals"])
        values = require_shape(arrays["values"], -1, len(signals))
        rate = float(header["false_alarms"])
        return Calibration(signals, values, rate, dict(header["made_for"]), tuple(header["images"]))


def require_enough_images(count: int, false_alarms: float) -> None:
    if not 0 < false_alarms < 1:
        raise TrompeError(f"the false-alarm rate is a share, such as 0.05, so not {false_alarms:g}")
    needed = math.ceil(1 / false_alarms - 1e-9) - 1
    if count < needed:
        raise TrompeError(
            f"a false-alarm rate of {false_alarms:g} takes at least {needed} different images, "
            f"and there are {count}; add images or raise --false-alarms"
        )
