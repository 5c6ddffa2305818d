"""YOLO's label files, paired with their images. Either may be missing."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trompe.datasets.entries import Entry, Mark, Split
from trompe.datasets.photographs import loose_key
from trompe.datasets.splits import role
from trompe.datasets.tree import Tree
from trompe.errors import TrompeError
from trompe.storage.files import read_lines
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS, MAX_LABEL_FILE_BYTES
from trompe.values.boxes import Box
from trompe.values.images import SUFFIXES, image_size
from trompe.values.labels import tidy_label

_FARTHEST_SHARE = 2.0  # boxes stick out of the image, but pixels are far larger
NAMES_FILES = ("classes.txt", "obj.names", "_darknet.labels", "classes.names", "labels.txt")
NOMINAL_SIZE = 640, 640  # where there is no image to measure; the boxes' shares are still right

_IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_LABEL_FOLDERS = ("labels", "annotations", "label")
_NOTES = ("readme", "license", "licence", "notes", "requirements", "predefined_classes", "default")


@dataclass(frozen=True)
class Classes:
    names: Mapping[int, str]
    path: Path
    has_keypoints: bool = False


def read_classes(path: Path) -> Classes:
    names: dict[int, str] = {}
    for number, line in read_lines(path, comments=False):
        if number != len(names) + 1:
            # LabelImg gives a blank line a class number, and Darknet does not.
            raise TrompeError(
                f"{path}, line {len(names) + 1} is blank, which leaves the class numbers in doubt; "
                "remove it or write a name"
            )
        names[len(names)] = tidy_label(line)
    if not names:
        raise TrompeError(f"{path} is empty; write the classes' names in it, one a line")
    return Classes(names, path)


def read_labels(path: Path, classes: Classes, size: tuple[int, int]) -> list[Mark]:
    width, height = size
    marks: list[Mark] = []
    for number, line in read_lines(path, MAX_LABEL_FILE_BYTES):
        try:
            index, *values = _numbers(line)
            x1, y1, x2, y2 = _box(values, classes.has_keypoints)
            if not index.is_integer() or int(index) not in classes.names:
                count = len(classes.names)
                raise TrompeError(f"class {index:g} is not among the {count} in {classes.path}")
            if len(marks) == MAX_ANNOTATED_OBJECTS:
                raise TrompeError(f"more objects than the limit of {MAX_ANNOTATED_OBJECTS:,}")
        except TrompeError as error:
            raise TrompeError(f"{path}, line {number}: {error}") from None
        box = x1 * width, y1 * height, x2 * width, y2 * height
        marks.append(Mark(classes.names[int(index)], box))
    return marks


def _numbers(line: str) -> list[float]:
    fields = line.partition("#")[0].replace(";", " ").replace(", ", " ").split()
    # Where spaces part the numbers, a comma can only be a decimal one.
    fields = fields[0].split(",") if len(fields) == 1 else [f.replace(",", ".") for f in fields]
    try:
        return [float(field) for field in fields or [""]]
    except ValueError:
        raise TrompeError(f'"{line[:60]}" is not a class number and coordinates') from None


def _box(values: list[float], has_keypoints: bool) -> Box:
    # A fifth number is a confidence or a track id.
    if len(values) == 5 or has_keypoints:
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise TrompeError(
            f"{len(values)} coordinates are neither a box (cx cy w h) nor a polygon (x y x y ...)"
        )
    if not all(abs(value) <= _FARTHEST_SHARE for value in values):
        raise TrompeError("coordinates must be shares of the image's size, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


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
