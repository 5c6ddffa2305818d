"""Loading one split of a dataset, or the two that an audit needs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from trompe.datasets.dataset import Dataset
from trompe.datasets.entries import Entry, Split, assemble, joined
from trompe.datasets.find import find_source
from trompe.datasets.photographs import Listings
from trompe.datasets.splits import UNSPLIT, named_split, training_split, with_role
from trompe.errors import TrompeError
from trompe.files import PathLike
from trompe.labels import Labels, label_key
from trompe.limits import MAX_LABELS

EVERY_SPLIT = "*"
_HELD_OUT_EVERY = 5


def load_dataset(path: PathLike, split: str | None = None) -> Dataset:
    """The split named; with none, the training split where there is one, else everything."""
    reader = _Reader(Path(path))
    name = None if split == EVERY_SPLIT and reader.splits else reader.chosen(split)
    content = reader.splits[name]() if name else reader.everything()
    return reader.dataset(content.entries, reader.labels(content), name)


def load_splits(path: PathLike) -> tuple[Dataset, Dataset]:
    """A training split and a held-out one, with the same labels and no image in common."""
    reader = _Reader(Path(path))
    name = reader.chosen(None)
    held_out_name = reader.best_held_out() if name else None
    training = reader.splits[name]() if name else reader.everything()
    if held_out_name:
        held_out = reader.splits[held_out_name]()
        taken = {(entry.name, entry.folders) for entry in held_out.entries}
        rest = [entry for entry in training.entries if (entry.name, entry.folders) not in taken]
        if _used(rest):
            labels = reader.labels(training, held_out)
            return (
                reader.dataset(rest, labels, name),
                reader.dataset(held_out.entries, labels, held_out_name),
            )
    return _divided(reader.dataset(training.entries, reader.labels(training), name), reader.path)


def _divided(dataset: Dataset, path: Path) -> tuple[Dataset, Dataset]:
    """Every fifth photograph on this machine is held out; with none, every fifth image."""
    if len(dataset) < 2:
        raise TrompeError(f"{path} has one image, too few to hold any out")
    positions = [position for position in range(len(dataset)) if dataset.image_path(position)]
    held_out = np.zeros(len(dataset), dtype=bool)
    # Where most photographs are absent, those that are here are all needed.
    step = 1 if 0 < len(positions) <= len(dataset) / _HELD_OUT_EVERY else _HELD_OUT_EVERY
    held_out[(positions or list(range(len(dataset))))[::step]] = True
    return dataset.keeping(~held_out), dataset.keeping(held_out)


def _used(entries: Iterable[Entry]) -> set[str]:
    return {mark.label for entry in entries for mark in entry.marks}


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        source = find_source(path)
        self.splits = {name: cache(read) for name, read in source.splits.items()}
        self.absent = source.absent

    def chosen(self, split: str | None) -> str | None:
        names = [*self.splits, *self.absent]
        name = named_split(names, split, self.path) if split else training_split(names, self.path)
        if name in self.absent or not self.splits:
            raise TrompeError(self.absent[name or names[0]])
        return name

    def everything(self) -> Split:
        return joined(read() for read in self.splits.values())

    def labels(self, *contents: Split) -> Labels:
        """Those that any split uses. Other splits are read only if they could add one."""
        declared = [label for content in contents for label in content.declared]
        used = set().union(*(_used(content.entries) for content in contents))
        if not declared or not used.issuperset(declared):
            declared = [label for read in self.splits.values() for label in read().declared]
            used = used.union(*(_used(read().entries) for read in self.splits.values()))
        spellings: dict[str, str] = {}
        for label in (*declared, *sorted(used, key=lambda label: (label_key(label), label))):
            if label in used:
                spellings.setdefault(label_key(label), label)
        if len(spellings) > MAX_LABELS:
            raise TrompeError(f"{self.path} has more labels than the limit of {MAX_LABELS:,}")
        return Labels(spellings.values(), str(self.path))

    def dataset(self, entries: list[Entry], labels: Labels, name: str | None) -> Dataset:
        name = None if name == UNSPLIT else name
        if not any(entry.marks for entry in entries):
            where = f'the split "{name}" of {self.path}' if name else self.path
            raise TrompeError(f"{where} has no annotated objects")
        return replace(assemble(entries, labels, self.path), split=name)

    def best_held_out(self) -> str | None:
        """Test before validation, but one with photographs before one without."""
        annotated = []
        for name in with_role(self.splits, "test", "val"):
            entries = self.splits[name]().entries
            if _used(entries):
                listings = Listings()
                if any(any(listings.candidates(entry.folders, entry.name)) for entry in entries):
                    return name
                annotated.append(name)
        return annotated[0] if annotated else None
