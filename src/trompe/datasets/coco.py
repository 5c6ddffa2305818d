"""COCO JSON: the official files, and those of Roboflow, CVAT and Label Studio."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

from trompe.datasets.entries import Entry, Mark, Source, Split, as_id
from trompe.datasets.photographs import Folders, Listings, existing
from trompe.datasets.splits import UNSPLIT, split_in
from trompe.datasets.tree import Tree, common_folder, head
from trompe.errors import TrompeError, one_line
from trompe.storage.files import read_json
from trompe.storage.limits import MAX_ANNOTATION_BYTES
from trompe.storage.validation import as_flag, tidy_key
from trompe.values.boxes import Box
from trompe.values.images import image_size
from trompe.values.labels import tidy_label

Row = dict[str, Any]
_COCO_KEY = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*\{', re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "labels_")


def read_without_masks(path: Path) -> Any:
    return read_json(path, MAX_ANNOTATION_BYTES, _without_mask)


def _without_mask(row: Row) -> Row:
    """Called as each object is parsed: kept to the end, COCO's masks would take gigabytes."""
    if "bbox" not in row or "image_id" not in row or "category_id" not in row:
        row = {tidy_key(key): value for key, value in row.items()}
    mask = row.pop("segmentation", None)
    row.pop("keypoints", None)
    if mask and isinstance(mask, list) and not row.get("bbox"):
        polygons = mask if isinstance(mask[0], list) else [mask]
        xs, ys = ([v for polygon in polygons for v in polygon[axis::2]] for axis in (0, 1))
        if xs and ys:
            row["bbox"] = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    return row


def id_key(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip()
    number = as_id(text.removesuffix(".0"))
    return text if number is None else number


def corners(bbox: Any) -> Box:
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
    except (TypeError, ValueError):
        x = y = width = height = math.nan
    if not math.isfinite(x + y + width + height):
        raise TrompeError(f'"bbox" must be [x, y, width, height], not {str(bbox)[:60]}')
    return x, y, x + width, y + height


def fault(where: str, error: Exception) -> TrompeError:
    if isinstance(error, KeyError):
        return TrompeError(f'{where} has no "{error.args[0]}"')
    return TrompeError(f"{where}: {one_line(error)}")


def read_coco(path: Path, folders: Folders) -> Split:
    document = read_without_masks(path)
    categories, images = read_tables(document, path, folders)
    rows = document.get("annotations") or []
    for number, row in enumerate(rows, start=1):
        try:
            image, category = id_key(row["image_id"]), id_key(row["category_id"])
            if image not in images:
                raise TrompeError(f'its image, {image}, is not in "images"')
            if category not in categories:
                raise TrompeError(f'its category, {category}, is not in "categories"')
            mark = Mark(categories[category], corners(row["bbox"]), as_flag(row.get("iscrowd")))
        except (KeyError, TypeError, TrompeError) as error:
            raise fault(f"{path}: annotation number {number}", error) from None
        images[image].marks.append(mark)
    by_id = sorted(categories, key=lambda key: (isinstance(key, str), key))
    return Split(list(images.values()), [categories[key] for key in by_id])


def read_tables(
    document: Any, path: Path, folders: Folders
) -> tuple[dict[int | str, str], dict[int | str, Entry]]:
    """The categories' names and the images, each by id."""
    if isinstance(document, list):
        raise TrompeError(
            f"{path} is a list, as detection results and Label Studio's own JSON are; "
            'COCO annotations have "images", "annotations" and "categories"'
        )
    for key in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise TrompeError(f'{path} is not COCO annotations: it has no list of "{key}"')
    if not isinstance(document.get("annotations") or [], list):
        raise TrompeError(f'{path} is not COCO annotations: it has no list of "annotations"')
    categories: dict[int | str, str] = {}
    images: dict[int | str, Entry] = {}
    listings = Listings()
    try:
        for number, row in enumerate(document["categories"], start=1):
            where = f"category number {number}"
            name = tidy_label("" if row["name"] is None else str(row["name"]))
            if not name:
                raise KeyError("name")
            if categories.setdefault(id_key(row["id"]), name) != name:
                raise TrompeError(f"an earlier category also has the id {row['id']}")
        for number, row in enumerate(document["images"], start=1):
            where = f"image number {number}"
            entry = _entry(row, folders, listings)
            if images.setdefault(id_key(row["id"]), entry) != entry:
                raise TrompeError(f"an earlier image also has the id {row['id']}")
    except (KeyError, TypeError, ValueError, OverflowError, TrompeError) as error:
        raise fault(f"{path}: {where}", error) from None
    return categories, images


def _entry(row: Row, folders: Folders, listings: Listings) -> Entry:
    key = id_key(row["id"])
    name = str(row.get("file_name") or row.get("coco_url") or key).strip().replace("\\", "/")
    size = round(float(row.get("width") or 0)), round(float(row.get("height") or 0))
    if min(size) <= 0:
        photograph = next(listings.candidates(folders, name), None)
        if photograph is None:
            raise TrompeError(f"{name} has no width and height, and no photograph to measure")
        size = image_size(photograph)
    return Entry(name, size, [], folders, as_id(str(key)))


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
