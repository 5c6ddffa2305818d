"""From the path that a user gives to the dataset that is there."""

import os
from pathlib import Path

from trompe.datasets.coco_layout import coco_file, find_coco
from trompe.datasets.entries import Source
from trompe.datasets.tree import Tree
from trompe.datasets.voc_layout import find_voc, voc_file
from trompe.errors import TrompeError

_FINDERS = (find_voc, find_coco)
_EXPECTED = "give a COCO .json, a folder of VOC .xml files, or a YOLO data.yaml"


def find_source(given: Path) -> Source:
    if not given.exists():
        raise TrompeError(f"no such file or folder: {given}")
    path = Path(os.path.normpath(given.absolute()))
    if path.is_dir():
        return _in_folder(path)
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    if extension == ".xml":
        return voc_file(path)
    return coco_file(path)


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
