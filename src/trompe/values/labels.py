"""Labels are matched by name, never by index, and whatever their spelling."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from trompe.errors import TrompeError, suggestion

_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "tv monitor": "tv",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
}

COCO_LABELS = tuple(
    name.replace("_", " ")
    for name in """person bicycle car motorcycle airplane bus train truck boat traffic_light
    fire_hydrant stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra
    giraffe backpack umbrella handbag tie suitcase frisbee skis snowboard sports_ball kite
    baseball_bat baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork knife
    spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
    potted_plant bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven
    toaster sink refrigerator book clock vase scissors teddy_bear hair_drier toothbrush
    """.split()
)


def tidy_label(written: str) -> str:
    """A label from a file, on one line and without the control codes that a terminal obeys."""
    return " ".join(re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f]", "", written).split())


@lru_cache(maxsize=65536)
def label_key(label: str) -> str:
    """What two spellings of one label share: `Traffic_Light` and `traffic light` give one key."""
    folded = unicodedata.normalize("NFC", label).strip().casefold()
    # Only between words, so that "B-" and "B" stay apart.
    spaced = re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", " ", folded)
    return _VOC_SPELLINGS.get(spaced, spaced)


def same_label(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and label_key(first) == label_key(second)


def same_labels(first: Iterable[str], second: Iterable[str]) -> NDArray[np.bool_]:
    """[first, second]."""
    rows, columns = (np.array([*map(label_key, one)], dtype=object) for one in (first, second))
    return np.asarray(rows[:, None] == columns[None], dtype=bool)


class Labels(tuple[str, ...]):
    """An ordered set of labels that is searched by key. `owner` names it in error messages."""

    owner: str
    _positions: dict[str, int]

    def __new__(cls, names: Iterable[str] = (), owner: str = "the labels") -> "Labels":
        self = super().__new__(cls, names)
        self.owner = owner
        self._positions = {}
        for position, name in enumerate(self):
            self._positions.setdefault(label_key(name), position)
        return self

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and label_key(label) in self._positions

    def position(self, label: str) -> int:
        if label not in self:
            raise TrompeError(f'no label "{label}" in {self.owner}{suggestion(label, self)}')
        return self._positions[label_key(label)]

    def positions(self, labels: Iterable[str]) -> list[int]:
        return [self.position(label) for label in labels]

    def spelling(self, label: str) -> str:
        """The label as this set writes it."""
        return self[self.position(label)]

    def by_name(self) -> list[str]:
        """An order that does not depend on how a file or a model happened to list the labels."""
        return sorted(self, key=label_key)
