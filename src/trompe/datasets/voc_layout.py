"""Finding the VOC files of a folder, their splits and their photographs."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from trompe.datasets.entries import Entry, Source, Split, joined
from trompe.datasets.names import NameIndex, loose_key
from trompe.datasets.photographs import Listings, existing
from trompe.datasets.splits import UNSPLIT, role, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.datasets.voc import read_voc
from trompe.errors import TrompeError
from trompe.files import read_lines
from trompe.images import image_size

_ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>]", re.IGNORECASE)
_ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")


def voc_file(path: Path) -> Source:
    return _source([path], path.parent, use_lists=False)


def find_voc(tree: Tree) -> Source | None:
    by_folder = defaultdict(list)
    for path in tree.files(".xml"):
        by_folder[path.parent].append(path)
    files = [
        path
        for paths in by_folder.values()
        if any(_ROOT_TAG.search(head(path, 4096)) for path in paths[:20])
        for path in paths
    ]
    return _source(files, tree.root, use_lists=True) if files else None


def _source(files: list[Path], given: Path, use_lists: bool) -> Source:
    """Several collections, such as VOCdevkit's years, are joined split by split."""
    top = common_folder(files)
    home = cache(partial(_home, top=top, given=given))
    by_home = defaultdict(list)
    for path in files:
        by_home[home(path.parent)].append(path)
    readers = defaultdict(list)
    collections = [_Collection(folder, paths) for folder, paths in by_home.items()]
    for collection in collections:
        splits = collection.listed_splits() if use_lists else {}
        for name, reader in (splits or collection.folder_splits()).items():
            readers[name].append(reader)
    root = Path(os.path.commonpath([collection.root for collection in collections]))
    return Source(root, {name: partial(_read_all, each) for name, each in readers.items()})


def _read_all(readers: list[Callable[[], Split]]) -> Split:
    return joined(read() for read in readers)


def _home(folder: Path, top: Path, given: Path) -> Path:
    """The folder that names count from: the nearest `Annotations`, or else `top`."""
    near = (above for above in (folder, *folder.parents) if above.is_relative_to(given))
    return next((above for above in near if above.name.lower() in _ANNOTATION_FOLDERS), top)


class _Collection:
    """The XML files under one folder, each read at most once."""

    def __init__(self, home: Path, files: list[Path]) -> None:
        self.home, self.files = home, files
        self.root = home.parent if home.name.lower() in _ANNOTATION_FOLDERS else home
        self.names = [path.relative_to(home).as_posix()[: -len(".xml")] for path in files]
        inner = ("JPEGImages", "images", "Images", "img", "imgs")
        self.folders = existing(home, *(self.root / name for name in inner), self.root)
        self.listings = Listings()
        self.entry = cache(self._entry)

    def _entry(self, index: int) -> Entry:
        return read_voc(self.files[index], self.names[index], self.folders, self.listings)

    def folder_splits(self) -> dict[str, Callable[[], Split]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[split_in([self.root.name, *name.split("/")[:-1]]) or UNSPLIT].append(index)
        return {name: partial(self._read, each) for name, each in indices.items()}

    def _read(self, indices: list[int]) -> Split:
        return Split([self.entry(index) for index in indices])

    def listed_splits(self) -> dict[str, Callable[[], Split]]:
        for folder in (self.root / "ImageSets/Main", self.root / "ImageSets", self.root):
            lists = {path.stem: path for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))}
            # VOC keeps a list for each class, such as cat_train.txt, beside train.txt.
            lists = {
                name: path
                for name, path in lists.items()
                if ("_" not in name or name.rpartition("_")[2] not in lists)
                and (folder != self.root or role(name))
            }
            if lists:
                return {name: partial(self._read_list, path) for name, path in lists.items()}
        return {}

    def _read_list(self, path: Path) -> Split:
        index = NameIndex(self.names, lambda name: loose_key(name.removesuffix(".xml")))
        entries, missing = {}, []
        for number, line in read_lines(path):
            name = line.strip('"').replace("\\", "/")
            if (position := index.find(name)) is not None:
                entries[self.names[position]] = self.entry(position)
            elif photograph := next(self.listings.candidates(self.folders, name), None):
                name = "".join(name.rpartition("/")[:2]) + photograph.name
                entries[name] = Entry(name, image_size(photograph), [], self.folders)
            else:
                missing.append(f'{path}, line {number}: "{line[:80]}" has no file in {self.home}')
        # CVAT lists the frames that have no objects, and saves nothing else for them.
        if missing and entries and not (self.root / "labelmap.txt").exists():
            raise TrompeError(missing[0])
        return Split(list(entries.values()))
