"""From the path that a user gives to the dataset that is there."""

import os
from pathlib import Path

from trompe.datasets.coco_layout import coco_file, find_coco
from trompe.datasets.entries import Source
from trompe.datasets.tree import Tree
from trompe.datasets.voc_layout import find_voc, voc_file
from trompe.datasets.yolo_layout import find_yolo_config, find_yolo_labels, yolo_file
from trompe.datasets.yolo_pairs import NAMES_FILES
from trompe.errors import TrompeError

# Where a folder holds its annotations in two formats, the first of these is read.
_FINDERS = (find_yolo_config, find_voc, find_coco, find_yolo_labels)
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
