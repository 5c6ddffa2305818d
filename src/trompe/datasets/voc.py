"""Pascal VOC folders: the official ones, and those of LabelImg, VoTT, CVAT and Roboflow."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from lxml import etree

from trompe.datasets.entries import Entry, Mark, Source, Split, joined
from trompe.datasets.layout import UNSPLIT, Tree, common_folder, role, skim, split_in
from trompe.datasets.photographs import Listings, NameIndex, bare, folders_for, name_key, owner
from trompe.errors import TrompeError, explained
from trompe.storage.files import read_bytes, read_lines
from trompe.storage.limits import MAX_LABEL_FILE_BYTES
from trompe.storage.validation import as_flag
from trompe.values.boxes import as_box
from trompe.values.labels import tidy_label

Element = Any
Readers = list[tuple[str, Callable[[], Split]]]
_ROOT_TAG = re.compile(r"<([\w.-]+:)?annotation[\s/>]", re.IGNORECASE)
_PRESENCE = re.compile(r"\s+(-1|0|1)$")  # in a class's list, whether the image has that class


def _parsed(path: Path) -> Element:
    content = bytes(read_bytes(path, MAX_LABEL_FILE_BYTES).lstrip())
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        cause = " ".join(error.msg.split())
        hint = "; save it as UTF-8, or declare its encoding" if "encoding" in cause else ""
        raise TrompeError(f"{path} is not valid XML: {cause}{hint}") from None
    for element in root.iter():
        if element.tag is etree.Entity:
            raise TrompeError(f"{path} uses XML entities, which are not expanded")
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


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
    if (tag := _parsed(path).tag) != "annotation":
        raise TrompeError(f"{path} is <{tag}>, not VOC's <annotation>; export as VOC or COCO")
    return Source(path.parent, dict(_Collection(path.parent, [path], path.parent).by_folder()))


def find_voc(tree: Tree) -> Source | None:
    """Several collections, such as VOCdevkit's years, are joined split by split."""
    files, folders = tree.files(".xml"), set()
    for path in files:
        if path.parent not in folders and _ROOT_TAG.search(next(skim(path), "")):
            folders.add(path.parent)
    if not folders:
        return None
    homes = {folder: _home(folder, tree.root) or common_folder(folders) for folder in folders}
    collections = [
        _Collection(home, [path for path in files if homes.get(path.parent) == home], tree.root)
        for home in sorted(set(homes.values()))
    ]
    readers = [pair for each in collections for pair in each.by_list() or each.by_folder()]

    def read(split: str) -> Split:
        return joined(reader() for name, reader in readers if name == split)

    return Source(
        common_folder(each.root for each in collections),
        {name: partial(read, name) for name, _ in readers},
        lambda path: joined(each.read_list(path) for each in collections),
    )


def _home(folder: Path, given: Path) -> Path | None:
    """The folder that names count from: the nearest `Annotations`, or the like in a split."""
    for above in (folder, *folder.parents):
        if above.is_relative_to(given) and owner(above) != above:
            return above
    return folder if role(folder.parent.name) and folder != given else None


class _Collection:
    """The XML files under one folder, each read at most once."""

    def __init__(self, home: Path, files: list[Path], given: Path) -> None:
        self.home, self.files, self.root = home, files, owner(home)
        self.names = [path.relative_to(home).as_posix()[: -len(".xml")] for path in files]
        self.split = split_in(home.parts[-1 if self.root == home == given else -2 :]) or UNSPLIT
        self.folders = folders_for(home, given, self.split, self.names)
        self.listings, self.index = Listings(), NameIndex(self.names)
        self.entry = cache(self._entry)

    def _entry(self, position: int) -> Entry | None:
        """None for other XML that lies among the annotations."""
        if (root := _parsed(self.files[position])).tag != "annotation":
            return None
        with explained(f"cannot read {self.files[position]}"):
            size = round(_number(root, "size/width", "0")), round(_number(root, "size/height", "0"))
            # Only the root's children: a person's <part>s have names and boxes too.
            marks = [_mark(item) for item in root.findall("object")]
        return Entry(self._image_name(root, self.names[position]), size, marks, self.folders)

    def _image_name(self, root: Element, name: str) -> str:
        """Files are often renamed in pairs, which leaves <filename> stale: it counts for less."""
        written = _text(root, "filename").replace("\\", "/").rpartition("/")[2]
        if name_key(written) == name_key(name.rpartition("/")[2]):
            return bare(name) + written[len(bare(written)) :]
        return self._photograph(name) or self._photograph(written) or name

    def _photograph(self, name: str) -> str | None:
        found = self.listings.find(self.folders, name)
        return "".join(name.rpartition("/")[:2]) + found.name if found else None

    def _read(self, positions: Iterable[int]) -> Split:
        return Split(list(filter(None, map(self.entry, positions))))

    def by_folder(self) -> Readers:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[split_in(name.split("/")[:-1]) or self.split].append(position)
        return [(name, partial(self._read, each)) for name, each in positions.items()]

    def by_list(self) -> Readers:
        """VOC keeps a cat_train.txt for each class beside train.txt; VoTT keeps only those."""
        sets = self.root / "ImageSets", self.home.parent / "ImageSets"
        for folder in (*(each / "Main" for each in sets), *sets, self.root):
            lists = {path.stem: path for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))}
            named: Readers = []
            for stem, path in lists.items():
                ending = stem.rpartition("_")[2]
                name = ending if role(ending) else stem
                if (stem == ending or ending not in lists) and (folder != self.root or role(stem)):
                    named.append((name, partial(self.read_list, path)))
            if named:
                return named
        return []

    def read_list(self, path: Path) -> Split:
        lines = [(number, line.strip('"').replace("\\", "/")) for number, line in read_lines(path)]
        # Names may end in a number too, as `day 1` does.
        if all(_PRESENCE.search(name) and not self.index.matches(name) for _, name in lines):
            lines = [(number, _PRESENCE.sub("", name)) for number, name in lines]
        positions, empty, missing = {}, {}, []
        for number, name in lines:
            if len(found := self.index.matches(name.removesuffix(".xml"))) == 1:
                positions[found[0]] = name
            elif not found and (photograph := self._photograph(name)):
                empty[photograph] = Entry(photograph, (0, 0), [], self.folders)
            else:
                lack = f'"{name[:80]}" has {len(found) or "no"} files in {self.home}'
                missing.append(f"{path}, line {number}: {lack}")
        # CVAT lists the frames that have no objects, and saves nothing else for them.
        if missing and (positions or empty) and not (self.root / "labelmap.txt").exists():
            raise TrompeError(missing[0])
        return Split([*self._read(positions).entries, *empty.values()], (), missing[:1])
