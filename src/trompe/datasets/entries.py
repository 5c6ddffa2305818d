"""What every format's reader produces, and how that becomes a `Dataset`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trompe.datasets.dataset import Dataset, Size, corners_in_order, fit, measured
from trompe.datasets.photographs import Folders, Listings, bare
from trompe.errors import TrompeError
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS, MAX_SIDE
from trompe.values.boxes import Box, Floats, Ints, as_array
from trompe.values.labels import Labels

_NOMINAL_SIZE = 640, 640  # for shares with no photograph to measure
_MOST_OUTSIDE = 0.01  # of the boxes: stray ones are common, but many mean that the sizes are wrong


class Mark(NamedTuple):
    label: str
    box: Box
    crowd: bool = False
    difficult: bool = False


class Entry(NamedTuple):
    """One annotated image."""

    name: str
    size: Size  # (0, 0) where the file does not state it
    marks: list[Mark]
    folders: Folders
    image_id: int | None = None
    in_shares: bool = False


class Split(NamedTuple):
    entries: list[Entry]
    declared: Sequence[str] = ()  # the file's table of labels, where the format has one
    missing: Sequence[str] = ()  # why it is empty, if its list names files that are not there


@dataclass(frozen=True)
class Source:
    """A dataset found on disk. A split is read only when it is called for."""

    root: Path
    splits: dict[str, Callable[[], Split]]
    read_list: Callable[[Path], Split] | None = None  # where the format has lists of images
    absent: dict[str, str] = field(default_factory=dict)  # splits it names and lacks: the message


def without(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    """A name alone does not make two images one: their photograph must, or else their boxes."""
    listings = Listings()
    names = {entry.name for entry in entries} & {entry.name for entry in others}

    def identity(entry: Entry) -> Any:
        photograph = listings.find(entry.folders, entry.name)
        return entry.name, entry.size, photograph or (entry.folders, frozenset(entry.marks))

    taken = {identity(entry) for entry in others if entry.name in names}
    return [entry for entry in entries if entry.name not in names or identity(entry) not in taken]


def joined(splits: Iterable[Split]) -> Split:
    """An image that several splits hold counts once."""
    entries: list[Entry] = []
    declared: list[str] = []
    missing: list[str] = []
    for split in splits:
        entries += without(split.entries, entries)
        declared += split.declared
        missing += split.missing
    return Split(entries, declared, missing)


def assemble(entries: list[Entry], labels: Labels, path: Path, split: str | None) -> Dataset:
    entries = sorted(entries, key=lambda entry: entry.name)
    ids = _ids(entries)
    entries = [entries[position] for position in np.argsort(ids)]
    marks = [mark for entry in entries for mark in entry.marks]
    counts = np.array([len(entry.marks) for entry in entries], dtype=np.int64)
    owners = np.repeat(np.arange(len(entries)), counts)
    # A box that was dragged up or to the left is saved by some tools with its corners swapped.
    boxes = corners_in_order(as_array([mark.box for mark in marks]))
    sizes = _sizes(entries, boxes, owners, path)
    limits = np.tile(sizes, 2)[owners]
    if entries[0].in_shares:
        boxes *= limits
    elif 0 < boxes.max() < 2 and (boxes % 1).any() and sizes.min() > 2:
        raise TrompeError(f"{path} gives boxes as shares of the image; this format needs pixels")
    outside = owners[(boxes[:, :2] > limits[:, :2]).any(axis=1)]
    if len(outside) > _MOST_OUTSIDE * len(boxes):
        width, height = sizes[outside[0]]
        raise TrompeError(
            f"{path}: a box of {entries[outside[0]].name} is wholly outside its stated size, "
            f"{width}×{height} ({len(outside):,} in all); correct the sizes or the boxes"
        )
    positions = {label: labels.position(label) for label in {mark.label for mark in marks}}
    return Dataset(
        labels=labels,
        image_ids=np.sort(ids),
        image_names=tuple(entry.name for entry in entries),
        image_folders=tuple(entry.folders for entry in entries),
        sizes=sizes,
        starts=np.concatenate([[0], np.cumsum(counts)]),
        label_ids=np.array([positions[mark.label] for mark in marks], dtype=np.int64),
        boxes=boxes.clip(0, limits),
        crowd=np.array([mark.crowd for mark in marks], dtype=bool),
        difficult=np.array([mark.difficult for mark in marks], dtype=bool),
        split=split,
        in_shares=entries[0].in_shares,
    )


def _sizes(entries: list[Entry], boxes: Floats, owners: Ints, path: Path) -> Ints:
    """The stated sizes. Photographs are measured only where one is missing or in doubt."""
    listings = Listings()

    def shown(entry: Entry) -> Size | None:
        return measured(listings.find(entry.folders, entry.name))[0]

    stated = []
    for entry in entries:
        size = entry.size if min(entry.size) > 0 else shown(entry)
        if size is None and not entry.in_shares:
            raise TrompeError(
                f"{path}: {entry.name} has no width and height, and no photograph to measure"
            )
        stated.append(size or _NOMINAL_SIZE)
        if max(stated[-1]) > MAX_SIDE or len(entry.marks) > MAX_ANNOTATED_OBJECTS:
            raise TrompeError(
                f"{path}: {entry.name} has more objects than the limit of "
                f"{MAX_ANNOTATED_OBJECTS:,}, or a side over {MAX_SIDE:,} pixels"
            )
    sizes, reach = np.array(stated, dtype=np.int64), np.zeros((len(entries), 2))
    np.maximum.at(reach, owners, boxes[:, 2:])
    beyond = np.flatnonzero((reach > sizes + 1).any(axis=1))
    doubted = {at: shown(entries[at]) for at in beyond if not fit(reach[at], sizes[at])}
    wrong = {at: size for at, size in doubted.items() if size and fit(reach[at], size)}
    if wrong:  # these boxes are in their photographs' pixels, so all are, unless some cannot be
        every = {at: size for at, entry in enumerate(entries) if (size := shown(entry))}
        agree = all(fit(reach[at], size) or size == stated[at] for at, size in every.items())
        for at, size in (every if agree else wrong).items():
            sizes[at] = size
    return sizes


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
