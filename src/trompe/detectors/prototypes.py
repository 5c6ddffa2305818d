"""What each label looks like in a backbone's features, from a few annotated examples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from trompe.datasets import Dataset
from trompe.errors import TrompeError
from trompe.storage.archives import Format
from trompe.storage.digests import digest
from trompe.values.boxes import areas
from trompe.values.images import Image, load_image, pixel_digest, resized
from trompe.values.labels import Labels

Describe = Callable[[Image], NDArray[np.float32]]  # from a crop to the features [places, channels]
_FORMAT = Format("trompe prototypes", 1, "benchmarks/prototypes.py")
_EXAMPLES, _ALL_EXAMPLES = (2, 12), 1000  # of a label, at least and at most; and of all together
_SIDE, _SIDES = 144, (32, 288)  # of an example as it is seen: on average, and its limits
_SHARP_SIDE = 100  # under this many pixels, an example counts for less
_SHRINKAGE = 10  # in mean variances, as so few examples cannot be trusted in faint directions


class Prototypes(NamedTuple):
    """For each label, the direction in which its features stand out (Fisher's discriminant)."""

    labels: Labels
    directions: NDArray[np.float16]  # [labels, channels]
    source: str  # a digest of the examples, as machines would round the directions differently

    def direction(self, label: str | None) -> NDArray[np.float32]:
        """Zero for a label with no example."""
        if label not in self.labels:
            return np.zeros(self.directions.shape[1], np.float32)
        return self.directions[self.labels.position(str(label))].astype(np.float32)

    def save(self, path: Path) -> None:
        header = {"labels": list(self.labels), "source": self.source}
        _FORMAT.save(path, header, {"directions": self.directions})


def built_in_path(model: str) -> Path:
    return Path(__file__).with_name("builtin") / f"{model}.npz"


def built_in(model: str) -> Prototypes | None:
    """Of COCO's labels."""
    if not (path := built_in_path(model)).is_file():
        return None
    with _FORMAT.open(path) as (header, arrays):
        return Prototypes(Labels(header["labels"]), arrays["directions"], header["source"])


def measured(datasets: Iterable[Dataset], describe: Describe) -> Prototypes:
    means, weights = defaultdict(list), defaultdict(list)
    source, count, total, products = "", 0, np.zeros(()), np.zeros(())
    for label, crop in _examples(datasets):
        source = digest(source, label, pixel_digest(crop))
        side = np.sqrt(crop.shape[0] * crop.shape[1])
        height, width = (np.array(crop.shape[:2]) * _SIDE / side).clip(*_SIDES).astype(int)
        features = describe(resized(crop, width, height))
        means[label].append(features.mean(0))
        weights[label].append(min(side, _SHARP_SIDE))
        count, total = count + len(features), total + features.sum(0)
        products = products + features.T @ features
    if len(means) < 2:
        raise TrompeError("the examples' photographs must show objects of at least two labels")
    middle = total / count
    spread = products / count - np.outer(middle, middle)
    offsets = np.array([np.average(means[one], 0, weights[one]) for one in means]) - middle
    shrunk = spread + _SHRINKAGE * spread.diagonal().mean() * np.eye(len(spread))
    directions = np.linalg.solve(shrunk, offsets.T).T
    directions /= np.sqrt((directions @ spread * directions).sum(1, keepdims=True))
    return Prototypes(
        Labels(means), (directions / abs(directions).max()).astype(np.float16), source
    )


def _examples(datasets: Iterable[Dataset]) -> Iterator[tuple[str, Image]]:
    """The largest objects of each label whose photographs are here, a photograph at a time."""
    for dataset in datasets:
        most = int(np.clip(_ALL_EXAMPLES // len(dataset.labels), *_EXAMPLES))
        owners = np.repeat(np.arange(len(dataset)), np.diff(dataset.starts)).tolist()
        by_size = np.argsort(-areas(dataset.boxes), kind="stable")
        by_size, place = by_size[~dataset.crowd[by_size]], cache(dataset.image_path)
        chosen: list[int] = []
        for label in range(len(dataset.labels)):
            rows = by_size[dataset.label_ids[by_size] == label]
            chosen += islice((row for row in rows if place(owners[row])), most)
        for position, own in groupby(sorted(chosen), owners.__getitem__):
            with suppress(TrompeError):  # one that cannot be read, or fitted to its annotations
                image = load_image(path := cast(Path, place(position)))
                objects = dataset.annotations_of(path) or []
                for item in (objects[row - dataset.starts[position]] for row in own):
                    left, top, right, bottom = np.round(item["box"]).clip(0).astype(int)
                    if (crop := image[top:bottom, left:right]).size:
                        yield item["label"], crop
