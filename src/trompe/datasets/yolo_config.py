"""YOLO's data.yaml and image lists, whose paths are often those of another machine."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from trompe.datasets.entries import Source, Split, joined
from trompe.datasets.splits import role, split_in
from trompe.datasets.tree import Tree
from trompe.datasets.yolo import Classes, read_classes
from trompe.datasets.yolo_pairs import Pair, label_folder, pair_key, pairs_in, read_pairs
from trompe.errors import TrompeError, explained
from trompe.files import portable_path, read_lines, read_text
from trompe.labels import tidy_label
from trompe.limits import MAX_LABEL_FILE_BYTES
from trompe.validation import tidy_key

ClassesIn = Callable[[Path], Classes]
_EMPTY = ("", "null", "~", "None")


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
