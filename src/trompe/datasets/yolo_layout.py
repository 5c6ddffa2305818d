"""Finding a YOLO dataset: by its names, or its data.yaml, whose paths may be another machine's."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from trompe.datasets.entries import Source, Split, joined
from trompe.datasets.splits import UNSPLIT, role, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.datasets.yolo import (
    NAMES_FILES,
    Classes,
    Pair,
    label_folder,
    pair_key,
    pairs_in,
    read_classes,
    read_pairs,
)
from trompe.errors import TrompeError, explained
from trompe.storage.files import portable_path, read_lines, read_text
from trompe.storage.limits import MAX_LABEL_FILE_BYTES
from trompe.storage.validation import tidy_key
from trompe.values.labels import tidy_label

_NAMES_KEY = re.compile(rb"(^|[\r\n])\W{0,9}names\W{0,9}:", re.IGNORECASE)
_LABEL_LINE = re.compile(rb"(^|[\r\n])\W{0,9}\d[\d.]*+([ \t,;]++[-+.\deE]++){4}")
ClassesIn = Callable[[Path], Classes]
_EMPTY = ("", "null", "~", "None")


def yolo_file(path: Path) -> Source:
    config = read_config(path)
    classes = classes_of(config, path)
    source = listed_splits(config, path, classes)
    return source if source.splits or source.absent else _scanned(Tree(path.parent), classes)


def find_yolo_config(tree: Tree) -> Source | None:
    configs = _configs(tree.files(".yaml", ".yml"))
    if len(configs) > 1:
        raise TrompeError(f"both {configs[0]} and {configs[1]} describe a dataset; give one")
    return yolo_file(configs[0]) if configs else None


def _configs(paths: list[Path]) -> list[Path]:
    """The outermost, and among those the one with the usual name."""
    ranks = {
        path: (len(path.parts), path.stem.lower() not in ("data", "dataset"))
        for path in paths
        if path.stem.lower() == "data" or _NAMES_KEY.search(head(path, 1 << 16))
    }
    return [path for path, rank in ranks.items() if rank == min(ranks.values())]


def find_yolo_labels(tree: Tree) -> Source | None:
    texts = tree.files(".txt")
    sample = texts[:: len(texts) // 200 + 1]
    if not any(_LABEL_LINE.search(head(path, 512)) for path in sample):
        return None
    tables = [path for path in texts if path.name.lower() in NAMES_FILES]
    tables += tree.files(".names", ".labels")
    source = _scanned(tree, tables or _classes_above(tree.root))
    return replace(source, root=common_folder(texts + tables))


def _classes_above(folder: Path) -> Classes | list[Path]:
    """The folder may be one split of a dataset, or that split's `labels`."""
    for above in folder.parents[:2]:
        if configs := _configs(sorted(above.glob("[!.]*.y*ml"))):
            return classes_of(read_config(configs[0]), configs[0])
        if tables := [above / name for name in NAMES_FILES if (above / name).is_file()]:
            return tables
    return []


def _scanned(tree: Tree, classes: Classes | list[Path]) -> Source:
    """Splits come from lists such as train.txt, or else from the names of folders."""
    root = tree.root

    @cache
    def classes_in(folder: Path) -> Classes:
        return classes if isinstance(classes, Classes) else _nearest(classes, folder)

    lists = [path for path in tree.files(".txt") if path.parent == root and _is_list(path)]
    if lists:
        return Source(root, {p.stem: partial(read_list, p, root, classes_in) for p in lists})
    by_split = defaultdict(list)
    for pair in pairs_in([tree, *_images_beside(root)]):
        steps = (pair.labels or pair.path).relative_to(root.parent).parts[:-1]
        words = [word for step in steps for word in (step, *re.findall(r"^obj_(.+)_data$", step))]
        by_split[split_in(words) or UNSPLIT].append(pair)
    return Source(root, {n: partial(read_pairs, p, root, classes_in) for n, p in by_split.items()})


def _is_list(path: Path) -> bool:
    start = head(path, 512)
    return bool(role(path.stem) and start.strip() and not _LABEL_LINE.search(start))


def _images_beside(folder: Path) -> list[Tree]:
    images = folder.with_name("images") if folder.name.lower() == "labels" else None
    return [Tree(images)] if images and images.is_dir() else []


def _nearest(tables: list[Path], folder: Path) -> Classes:
    """LabelImg saves a classes.txt in every folder, each in an order of its own."""
    for above in (folder, *folder.parents):
        if near := [path for path in tables if path.parent == above]:
            return read_classes(min(near, key=lambda path: path.name.lower() != "classes.txt"))
    found = [read_classes(path) for path in tables]
    if not found or any(other.names != found[0].names for other in found):
        raise TrompeError(f"{folder} has YOLO labels, but no classes.txt or data.yaml to name them")
    return found[0]


def read_config(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_LABEL_FILE_BYTES)
    with explained(f"{path} is not valid YAML"):
        # This loader builds only text, lists and tables, so a class called `no` stays "no".
        config = yaml.load(text, yaml.BaseLoader)
    items = config.items() if isinstance(config, dict) else ()
    return {tidy_key(key): value for key, value in items if value not in _EMPTY}


def classes_of(config: dict[str, Any], path: Path) -> Classes:
    names = config.get("names")
    if isinstance(names, str) and (file := _located(portable_path(names), path.parent)):
        return read_classes(file)
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise TrompeError(f"{path} needs the classes' names, as in names: [cat, dog]")
    table = {int(key): tidy_label(name) for key, name in names.items()}
    return Classes(table, path, "kpt_shape" in config)


def listed_splits(config: dict[str, Any], path: Path, classes: Classes) -> Source:
    root, base = path.parent, config.get("path")
    base = portable_path(base if isinstance(base, str) else "")
    source = Source(root, {})
    for key, value in config.items():
        is_list = isinstance(value, str) and value.endswith(f"{key}.txt")  # CVAT's own subsets
        if not role(key) and not is_list:
            continue
        written = value if isinstance(value, list) else [value]
        if not all(isinstance(place, str) for place in written):
            raise TrompeError(f"{path}: {key} must be a path, or a list of paths")
        places = {place: _located(base / portable_path(place), root) for place in written}
        if lost := [place for place, found in places.items() if found is None]:
            source.absent[key] = f"{path} has {key}: {lost[0]}, which is not there or in {root}"
        else:
            found = [place for place in places.values() if place]
            source.splits[key] = partial(_read_places, found, root, lambda _: classes)
    return source


def _located(written: Path, root: Path) -> Path | None:
    """Where a path is now: as written, or the longest ending of it that is under `root`."""
    steps = [step for step in written.parts if step not in ("..", written.anchor)]
    # An ending keeps the split's name, or a lost valid/images would be taken for images.
    named = split_in(steps)
    last = max((at for at, step in enumerate(steps) if step == named), default=len(steps) - 1)
    endings = [Path(*steps[start:]) for start in range(last + 1)]
    # Roboflow writes ../train/images for a folder that is beside its data.yaml.
    inside = [root / ending for ending in endings[:1] if not written.is_absolute()]
    for place in (
        *inside,
        root / written,
        *(top / e for top in (root, root.parent) for e in endings),
    ):
        place = Path(os.path.normpath(place))
        if os.path.exists(place) or os.path.isdir(label_folder(place)):  # noqa: PTH110, PTH112
            return place
    return None


def _pairs_of(folder: Path) -> list[Pair]:
    both = dict.fromkeys((folder, label_folder(folder)))
    return pairs_in(Tree(place) for place in both if place.is_dir())


def _read_places(places: list[Path], root: Path, classes_in: ClassesIn) -> Split:
    return joined(
        read_list(place, root, classes_in)
        if place.is_file()
        else read_pairs(_pairs_of(place), root, classes_in)
        for place in places
    )


def read_list(path: Path, root: Path, classes_in: ClassesIn) -> Split:
    """An image that is listed, and has neither a photograph nor labels here, is passed over."""

    @cache
    def contents(written: Path) -> tuple[Path, dict[tuple[str, ...], Pair]] | None:
        folder = _located(written, path.parent) or _located(written, root)
        if folder is None:
            return None
        return folder, {pair_key(p.path.parent, p.path.name): p for p in _pairs_of(folder)}

    pairs: dict[Pair, None] = {}
    for number, line in read_lines(path):
        image = portable_path(line.strip('"'))
        if (found := contents(image.parent)) is None:
            raise TrompeError(f"{path}, line {number}: {image.parent} is not there or in {root}")
        folder, by_key = found
        if pair := by_key.get(pair_key(folder, image.name)):
            pairs[pair] = None
    return read_pairs(pairs, root, classes_in)
