"""Finding the COCO files of a folder, their splits and their photographs."""

import re
from functools import partial
from pathlib import Path

from trompe.datasets.coco import read_coco
from trompe.datasets.entries import Source, Split
from trompe.datasets.photographs import Folders, existing
from trompe.datasets.splits import UNSPLIT, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.errors import TrompeError

_COCO_KEY = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*\{', re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "labels_")


def coco_file(path: Path) -> Source:
    return Source(path.parent, {_split_name(path): partial(_read, path)})


def find_coco(tree: Tree) -> Source | None:
    files = [path for path in tree.files(".json", ".gz") if _is_coco(path)]
    files = [path for path in files if not path.name.startswith(_OTHER_TASKS)] or files
    # A file that was unpacked beside its archive counts once.
    files = [path for path in files if path.with_suffix("") not in files]
    if not files:
        return None
    by_split: dict[str, Path] = {}
    for path in files:
        if (first := by_split.setdefault(_split_name(path), path)) != path:
            raise TrompeError(f"both {first} and {path} hold annotations; give one of them")
    root = common_folder(files)
    root = root.parent if root.name.lower() == "annotations" else root
    return Source(root, {name: partial(_read, path) for name, path in by_split.items()})


def _is_coco(path: Path) -> bool:
    is_json = path.name.lower().removesuffix(".gz").endswith(".json")
    return is_json and bool(_COCO_KEY.search(head(path, 1 << 20)))


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _split_name(path: Path) -> str:
    """From `instances_val2017.json`, `valid/_annotations.coco.json` or CVAT's `instances_day`."""
    subset = _stem(path).removeprefix("instances_") if path.name.startswith("instances_") else None
    folder = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    return subset or split_in([folder.name, *re.split(r"[-_. ]", path.name)]) or UNSPLIT


def _photograph_folders(path: Path) -> Folders:
    """The split's own folders come first, as two splits may both have a 1.jpg."""
    split, here, above = _split_name(path), path.parent, path.parent.parent
    own = [base / inner for base in (here, above) for inner in (split, f"images/{split}")]
    own += [folder / "images" for folder in own]
    shared = [here, here / "images", here / "data", above / "images", above / "JPEGImages"]
    return existing(*own, *shared, *([above] if here.name.lower() == "annotations" else []))


def _read(path: Path) -> Split:
    return read_coco(path, _photograph_folders(path))
