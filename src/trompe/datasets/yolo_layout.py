"""Finding a YOLO dataset in a folder: by its data.yaml, or else by its list of class names."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from trompe.datasets.entries import Source
from trompe.datasets.splits import UNSPLIT, role, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.datasets.yolo import Classes, read_classes
from trompe.datasets.yolo_config import classes_of, listed_splits, read_config, read_list
from trompe.datasets.yolo_pairs import NAMES_FILES, pairs_in, read_pairs
from trompe.errors import TrompeError

_NAMES_KEY = re.compile(rb"(^|[\r\n])\W{0,9}names\W{0,9}:", re.IGNORECASE)
_LABEL_LINE = re.compile(rb"(^|[\r\n])\W{0,9}\d[\d.]*+([ \t,;]++[-+.\deE]++){4}")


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
