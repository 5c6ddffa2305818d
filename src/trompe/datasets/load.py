"""From the path that a user gives to one split of the dataset there, or the two of an audit."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from trompe.datasets.coco import coco_file, find_coco
from trompe.datasets.dataset import Dataset
from trompe.datasets.entries import Entry, Source, Split, assemble, joined
from trompe.datasets.photographs import Listings
from trompe.datasets.splits import UNSPLIT, named_split, training_split, with_role
from trompe.datasets.tree import Tree
from trompe.datasets.voc import find_voc, voc_file
from trompe.datasets.yolo import NAMES_FILES
from trompe.datasets.yolo_layout import find_yolo_config, find_yolo_labels, yolo_file
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.storage.limits import MAX_LABELS
from trompe.values.labels import Labels, label_key

EVERY_SPLIT = "*"
_HELD_OUT_EVERY = 5
# Where a folder holds its annotations in two formats, the first of these is read.
_FINDERS = (find_yolo_config, find_voc, find_coco, find_yolo_labels)
_EXPECTED = "give a COCO .json, a folder of VOC .xml files, or a YOLO data.yaml"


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


def find_source(given: Path) -> Source:
    if not given.exists():
        raise TrompeError(f"no such file or folder: {given}")
    path = Path(os.path.normpath(given.absolute()))
    if path.is_dir():
        return _in_folder(path)
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    if extension == ".xml":
        return voc_file(path)
    if extension in (".yaml", ".yml"):
        return yolo_file(path)
    if path.name.lower() in NAMES_FILES or extension in (".names", ".data"):
        return _in_folder(path.parent)
    if extension == ".txt":
        return _listed(path)
    if extension in (".zip", ".tar", ".tgz", ".7z", ".rar"):
        raise TrompeError(f"{given} is an archive; unpack it and give its folder")
    return coco_file(path)


def _listed(path: Path) -> Source:
    """A split's list, such as VOC's ImageSets/Main/val.txt or YOLO's train.txt."""
    image_sets = [folder for folder in path.parents[:2] if folder.name == "ImageSets"]
    source = _in_folder(image_sets[0].parent if image_sets else path.parent)
    for name, read in source.splits.items():
        if name.casefold() == path.stem.casefold():
            return Source(source.root, {name: read})
    raise TrompeError(f"{path} is not the list of a split; {_EXPECTED}")


def _in_folder(folder: Path) -> Source:
    tree = Tree(folder)
    found = [source for find in _FINDERS if (source := find(tree))]
    if not found:
        raise TrompeError(f"no annotations in {folder}; {_EXPECTED}")
    outermost = min(found, key=lambda source: len(source.root.parts))
    for other in found:
        if not other.root.is_relative_to(outermost.root):
            raise TrompeError(f"both {outermost.root} and {other.root} are datasets; give one")
    return outermost
