"""Pascal VOC folders: the official ones, and those of LabelImg, CVAT and Roboflow."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from trompe.datasets.entries import Entry, Mark, Source, Split, joined
from trompe.datasets.photographs import Folders, Listings, NameIndex, bare, existing, loose_key
from trompe.datasets.splits import UNSPLIT, role, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.errors import TrompeError, explained
from trompe.storage.files import read_bytes, read_lines
from trompe.storage.limits import MAX_LABEL_FILE_BYTES
from trompe.storage.validation import as_flag
from trompe.values.boxes import as_box
from trompe.values.images import image_size
from trompe.values.labels import tidy_label

_ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>]", re.IGNORECASE)
_ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")


def read_voc(path: Path, name: str, folders: Folders, listings: Listings) -> Entry:
    """`name` is the file's place among the annotations, without its extension."""
    content = read_bytes(path, MAX_LABEL_FILE_BYTES)
    with explained(f"cannot read {path}"):
        root = _parsed(bytes(content))
        name = _image_name(root, name, folders, listings)
        size = round(_number(root, "size/width", "0")), round(_number(root, "size/height", "0"))
        if min(size) <= 0:  # LabelImg writes 0 for an image that Qt could not measure
            photograph = next(listings.candidates(folders, name), None)
            if photograph is None:
                raise TrompeError("it has no <size>, and there is no photograph to measure")
            size = image_size(photograph)
        # Only the root's children: a person's <part>s have names and boxes too.
        return Entry(name, size, [_mark(item) for item in root.findall("object")], folders)


def _parsed(content: bytes) -> Element:
    try:
        root: Element = fromstring(content.lstrip())
    except DefusedXmlException:
        raise TrompeError("it declares XML entities, which are not expanded") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise TrompeError(f"it is <{root.tag}>, not VOC's <annotation>; export as VOC or COCO")
    return root


def _image_name(root: Element, name: str, folders: Folders, listings: Listings) -> str:
    """Files are often renamed in pairs, which leaves <filename> stale: it counts for less."""
    written = _text(root, "filename").replace("\\", "/").rpartition("/")[2]
    if loose_key(written) == loose_key(name.rpartition("/")[2]):
        return bare(name) + written[len(bare(written)) :]
    for candidate in (name, written):
        if photograph := next(listings.candidates(folders, candidate), None):
            return "".join(candidate.rpartition("/")[:2]) + photograph.name
    return name


def _mark(item: Element) -> Mark:
    if not (label := tidy_label(_text(item, "name"))):
        raise TrompeError("an <object> has no <name>")
    if item.find("bndbox") is None and (polygon := item.find("polygon")) is not None:
        xs, ys = (
            [_number(point, ".") for point in polygon.iter() if point.tag.startswith(axis)]
            for axis in "xy"
        )
        box = min(xs), min(ys), max(xs), max(ys)
    else:
        box = as_box(_number(item, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
    return Mark(label, box, difficult=as_flag(_text(item, "difficult")))


def _text(element: Element, place: str) -> str:
    return " ".join((element.findtext(place) or "").split())


def _number(element: Element, place: str, default: str = "") -> float:
    text = _text(element, place) or default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise TrompeError(f'{place} in <{element.tag}> must be a number, not "{text[:40]}"')
    return number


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
