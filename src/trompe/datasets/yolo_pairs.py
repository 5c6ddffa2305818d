"""Pairing YOLO label files with their images. Either may be missing."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trompe.datasets.entries import Entry, Split
from trompe.datasets.names import loose_key
from trompe.datasets.splits import role
from trompe.datasets.tree import Tree
from trompe.datasets.yolo import Classes, read_labels
from trompe.errors import TrompeError
from trompe.images import SUFFIXES, image_size

NAMES_FILES = ("classes.txt", "obj.names", "_darknet.labels", "classes.names", "labels.txt")
NOMINAL_SIZE = 640, 640  # where there is no image to measure; the boxes' shares are still right

_IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_LABEL_FOLDERS = ("labels", "annotations", "label")
_NOTES = ("readme", "license", "licence", "notes", "requirements", "predefined_classes", "default")


class Pair(NamedTuple):
    image: Path | None
    labels: Path | None

    @property
    def path(self) -> Path:
        """The image, or else where it would be, without an extension."""
        if self.image:
            return self.image
        assert self.labels
        return _swapped(self.labels.parent, _LABEL_FOLDERS, "images") / self.labels.stem


def label_folder(image_folder: Path) -> Path:
    return _swapped(image_folder, _IMAGE_FOLDERS, "labels")


def _swapped(folder: Path, old: tuple[str, ...], new: str) -> Path:
    steps = folder.parts
    for at in reversed(range(len(steps))):
        if steps[at].lower() in old:
            beside = Path(*steps[:at])
            spelled = new.title() if (beside / new.title()).is_dir() else new
            return beside.joinpath(new if (beside / new).is_dir() else spelled, *steps[at + 1 :])
    return folder


def pair_key(folder: Path, name: str) -> tuple[str, ...]:
    """What `images/train/a.jpg` and `labels/train/a` share."""
    neutral = _IMAGE_FOLDERS + _LABEL_FOLDERS
    return *(step for step in folder.parts if step.lower() not in neutral), loose_key(name)


def pairs_in(trees: Iterable[Tree]) -> list[Pair]:
    images: dict[Path, None] = {}
    texts: dict[Path, None] = {}
    for tree in trees:
        images |= dict.fromkeys(tree.files(*SUFFIXES))
        texts |= dict.fromkeys(tree.files(".txt"))
    by_key = {pair_key(path.parent, path.stem): path for path in texts}
    partners = {image: by_key.get(pair_key(image.parent, image.name)) for image in images}
    if not any(partners.values()):  # LabelImg saves to a folder of any name
        counts = Counter(key[-1] for key in by_key)
        by_name = {key[-1]: path for key, path in by_key.items() if counts[key[-1]] == 1}
        partners = {image: by_name.get(loose_key(image.name)) for image in images}
    taken = set(partners.values())
    alone = [Pair(None, path) for path in texts if path not in taken and _holds_labels(path)]
    return [Pair(image, labels) for image, labels in partners.items()] + alone


def _holds_labels(path: Path) -> bool:
    name = path.name.lower()
    if name in NAMES_FILES or name.startswith("readme") or path.stem.lower() in _NOTES:
        return False
    # train.txt lists images, but labels/train/train1.txt labels one.
    is_inside = path.parent.name.lower() in _LABEL_FOLDERS or role(path.parent.name)
    return bool(is_inside or not role(path.stem))


def read_pairs(pairs: Iterable[Pair], root: Path, classes_in: Callable[[Path], Classes]) -> Split:
    entries, tables, folders = [], {}, (root,)
    for pair in pairs:
        size, marks = NOMINAL_SIZE, []
        if pair.image:
            with suppress(TrompeError):  # a damaged photograph is reported when it is needed
                size = image_size(pair.image)
        if pair.labels:
            classes = classes_in(pair.labels.parent)
            tables[classes.path] = classes.names
            marks = read_labels(pair.labels, classes, size)
        name = os.path.relpath(pair.path, root).replace(os.sep, "/")
        entries.append(Entry(name, size, marks, folders if pair.image else ()))
    return Split(entries, [names[key] for names in tables.values() for key in sorted(names)])
