"""From the path that a user gives to one split of the dataset there, or the two of an audit."""

import os
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trompe.datasets.coco import coco_file, find_coco
from trompe.datasets.dataset import Dataset
from trompe.datasets.entries import Entry, Source, Split, assemble, joined, without
from trompe.datasets.layout import UNSPLIT, Tree, role
from trompe.datasets.photographs import Listings
from trompe.datasets.voc import find_voc, voc_file
from trompe.datasets.yolo import NAMES_FILE, find_yolo_config, find_yolo_labels, yolo_file
from trompe.errors import TrompeError, suggestion
from trompe.storage.digests import digest
from trompe.storage.files import PathLike
from trompe.storage.limits import MAX_LABELS
from trompe.values.images import SUFFIXES
from trompe.values.labels import Labels, label_key

EVERY_SPLIT = "*"
_HELD_OUT_EVERY = 5
# Where a folder holds its annotations in two formats, the first of these is read.
_FINDERS = (find_yolo_config, find_voc, find_coco, find_yolo_labels)
_EXPECTED = "give a COCO .json, a folder of VOC .xml files, or a YOLO data.yaml"


class _NoAnnotations(TrompeError):
    pass


class Photographs(NamedTuple):
    """In an order that depends on their names alone. A bare folder has no `annotated`."""

    paths: list[Path]
    annotated: Dataset | None

    def truth(self, path: Path) -> list[dict[str, Any]] | None:
        return None if self.annotated is None else self.annotated.annotations_of(path) or []


def load_photographs(path: Path) -> tuple[Photographs, Photographs]:
    """For training, and held out. Of a bare folder, all its photographs are either."""

    def shuffled(paths: Iterable[Path | None], annotated: Dataset | None) -> Photographs:
        return Photographs(sorted(filter(None, paths), key=lambda p: digest(p.name)), annotated)

    try:
        splits = load_splits(path)
    except _NoAnnotations:
        tree = Tree(path)
        # Our own results may lie inside the folder, and their pictures are not its photographs.
        results = {page.parent for page in tree.files(".html") if page.name == "report.html"}
        results.discard(path)
        if not (paths := [one for one in tree.files(*SUFFIXES) if results.isdisjoint(one.parents)]):
            raise TrompeError(f"{path} holds no photographs and no annotations") from None
        return shuffled(paths, None), shuffled(paths, None)
    training, held_out = (shuffled(map(d.image_path, range(len(d))), d) for d in splits)
    return training, held_out


def load_dataset(path: PathLike, split: str | None = None) -> Dataset:
    """The split named; with none, the training split where there is one, else everything."""
    listed = Path(path, "ImageSets/Main", f"{split}.txt")  # a class's list is not a split
    reader = _Reader(listed if split and not role(split) and listed.is_file() else Path(path))
    name = None if split == EVERY_SPLIT and reader.splits else reader.chosen(split)
    content = reader.splits[name]() if name else reader.everything()
    return reader.dataset(content, reader.labels(content), name)


def load_splits(path: PathLike) -> tuple[Dataset, Dataset]:
    """A training split and a held-out one, with the same labels and no image in common."""
    reader = _Reader(Path(path))
    name = reader.chosen(None)
    held_out_name = reader.best_held_out() if name else None
    training = reader.splits[name]() if name else reader.everything()
    if held_out_name:
        held_out = reader.splits[held_out_name]()
        rest = without(training.entries, held_out.entries)
        if _used(rest):
            labels = reader.labels(training, held_out)
            return (
                reader.dataset(Split(rest), labels, name),
                reader.dataset(held_out, labels, held_out_name),
            )
    return _divided(reader.dataset(training, reader.labels(training), name), reader.path)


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


def _with_role(names: Iterable[str], *roles: str | None) -> list[str]:
    return [name for wanted in roles for name in sorted(names) if role(name) == wanted]


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        source = find_source(path)
        self.splits = {name: cache(read) for name, read in source.splits.items()}
        self.absent = source.absent

    def chosen(self, split: str | None) -> str | None:
        names = [*self.splits, *self.absent]
        matching = [name for name in names if name.casefold() == (split or "").strip().casefold()]
        if not split:
            matching = _with_role(names, "trainval") or _with_role(names, "train")
        elif not matching and role(split) and not any(map(str.isdigit, split)):
            matching = _with_role(names, role(split))
        if len(matching) > 1:
            both = " and ".join(matching[:2])
            raise TrompeError(f"{self.path} has both {both}; give one's file, or its --split")
        if split and not matching:
            if names == [UNSPLIT]:
                raise TrompeError(f'{self.path} has no splits, so no "{split}"; leave out --split')
            listed = suggestion("", sorted(names))  # the nearest spelling to `val` is `trainval`
            raise TrompeError(f'no split "{split}" in {self.path}{listed}')
        name = matching[0] if matching else None
        if name in self.absent or (self.absent and not self.splits):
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

    def dataset(self, content: Split, labels: Labels, name: str | None) -> Dataset:
        name = None if name == UNSPLIT else name
        if not any(entry.marks for entry in content.entries):
            where = f'the split "{name}" of {self.path}' if name else self.path
            raise TrompeError("; ".join([f"{where} has no annotated objects", *content.missing]))
        return assemble(content.entries, labels, self.path, name)

    def best_held_out(self) -> str | None:
        """Test before validation, but one with photographs before one without."""
        annotated = []
        for name in _with_role(self.splits, "test", "val"):
            entries = self.splits[name]().entries
            if _used(entries):
                listings = Listings()
                if any(listings.find(entry.folders, entry.name) for entry in entries):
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
    if extension in (".yaml", ".yml", ".data") or NAMES_FILE.fullmatch(path.name):
        return yolo_file(path)
    if extension == ".txt":
        return _listed(path)
    if extension in (".zip", ".tar", ".tgz", ".7z", ".rar"):
        raise TrompeError(f"{given} is an archive; unpack it and give its folder")
    return coco_file(path)


def _listed(path: Path) -> Source:
    """A split's list, such as VOC's ImageSets/Main/val.txt or YOLO's train.txt."""
    image_sets = [folder for folder in path.parents[:2] if folder.name == "ImageSets"]
    source = _in_folder(image_sets[0].parent if image_sets else path.parent)
    if not source.read_list:
        raise TrompeError(f"{path} is not the list of a split; {_EXPECTED}")
    return Source(source.root, {path.stem: partial(source.read_list, path)})


def _in_folder(folder: Path) -> Source:
    tree = Tree(folder)
    found = [source for find in _FINDERS if (source := find(tree))]
    if not found:
        raise _NoAnnotations(f"no annotations in {folder}; {_EXPECTED}")
    outermost = min(found, key=lambda source: len(source.root.parts))
    for other in found:
        if not other.root.is_relative_to(outermost.root):
            raise TrompeError(f"both {outermost.root} and {other.root} are datasets; give one")
    return outermost
