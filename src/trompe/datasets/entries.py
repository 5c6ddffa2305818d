"""What every format's reader produces, and how that becomes a `Dataset`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trompe.datasets.dataset import Dataset
from trompe.datasets.photographs import Folders, bare
from trompe.errors import TrompeError
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS, MAX_SIDE
from trompe.values.boxes import Box, Floats, Ints, as_array
from trompe.values.labels import Labels


class Mark(NamedTuple):
    label: str
    box: Box
    crowd: bool = False
    difficult: bool = False


class Entry(NamedTuple):
    """One annotated image."""

    name: str
    size: tuple[int, int]
    marks: list[Mark]
    folders: Folders
    image_id: int | None = None

    @property
    def identity(self) -> tuple[str, Folders, int | None]:
        return self.name, self.folders, self.image_id


class Split(NamedTuple):
    entries: list[Entry]
    declared: Sequence[str] = ()  # the file's table of labels, where the format has one


@dataclass(frozen=True)
class Source:
    """A dataset found on disk. A split is read only when it is called for."""

    root: Path
    splits: dict[str, Callable[[], Split]]
    absent: dict[str, str] = field(default_factory=dict)  # splits it names and lacks: the message


def joined(splits: Iterable[Split]) -> Split:
    """An image that several splits hold counts once."""
    entries: list[Entry] = []
    declared: list[str] = []
    for split in splits:
        seen = {entry.identity for entry in entries}
        entries += [entry for entry in split.entries if entry.identity not in seen]
        declared += split.declared
    return Split(entries, declared)


def assemble(entries: list[Entry], labels: Labels, path: Path) -> Dataset:
    for entry in entries:
        _check(entry, path)
    entries = sorted(entries, key=lambda entry: entry.name)
    ids = _ids(entries)
    entries = [entries[position] for position in np.argsort(ids)]
    marks = [mark for entry in entries for mark in entry.marks]
    counts = np.array([len(entry.marks) for entry in entries], dtype=np.int64)
    sizes = np.array([entry.size for entry in entries], dtype=np.int64).reshape(-1, 2)
    positions = {label: labels.position(label) for label in {mark.label for mark in marks}}
    return Dataset(
        labels=labels,
        image_ids=np.sort(ids),
        image_names=tuple(entry.name for entry in entries),
        image_folders=tuple(entry.folders for entry in entries),
        sizes=sizes,
        starts=np.concatenate([[0], np.cumsum(counts)]),
        label_ids=np.array([positions[mark.label] for mark in marks], dtype=np.int64),
        boxes=_clipped(as_array([mark.box for mark in marks]), sizes.repeat(counts, axis=0), path),
        crowd=np.array([mark.crowd for mark in marks], dtype=bool),
        difficult=np.array([mark.difficult for mark in marks], dtype=bool),
    )


def _check(entry: Entry, path: Path) -> None:
    if len(entry.marks) > MAX_ANNOTATED_OBJECTS:
        raise TrompeError(
            f"{path}: {entry.name} has more objects than the limit of {MAX_ANNOTATED_OBJECTS:,}"
        )
    if max(entry.size) > MAX_SIDE:
        raise TrompeError(f"{path}: {entry.name} has a side over the limit of {MAX_SIDE:,} pixels")


def _ids(entries: list[Entry]) -> Ints:
    """The file's ids, else the numbers that the names are, else the order of the names."""
    stems = (bare(entry.name.rpartition("/")[2]) for entry in entries)
    for ids in ([entry.image_id for entry in entries], map(as_id, stems)):
        numbers = [number for number in ids if number is not None]
        if len(set(numbers)) == len(entries):
            return np.array(numbers, dtype=np.int64)
    return np.arange(len(entries), dtype=np.int64)


def as_id(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _clipped(boxes: Floats, sizes: Ints, path: Path) -> Floats:
    if len(boxes) and 0 < boxes.max() < 2 and (boxes % 1).any() and sizes.min() > 2:
        raise TrompeError(f"{path} gives boxes as shares of the image; this format needs pixels")
    # A box that was dragged up or to the left is saved by some tools with its corners swapped.
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1)
    return corners.clip(0, sizes[:, None]).reshape(-1, 4)
