"""COCO JSON: the official files, and those of Roboflow, CVAT and Label Studio."""

import math
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from trompe.datasets.entries import Entry, Mark, Source, Split, as_id
from trompe.datasets.layout import UNSPLIT, Tree, common_folder, skim, split_in
from trompe.datasets.photographs import folders_for, owner
from trompe.errors import TrompeError, one_line
from trompe.storage.files import read_json
from trompe.storage.limits import MAX_ANNOTATION_BYTES
from trompe.storage.validation import as_flag, tidy_key
from trompe.values.boxes import Box
from trompe.values.labels import tidy_label

Row = dict[str, Any]
Id = int | str
_COCO_KEY = re.compile(r'"\s*(images|annotations)\s*"\s*:\s*\[\s*\{', re.IGNORECASE)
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


def id_key(value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip()
    number = as_id(text.removesuffix(".0"))
    return text if number is None else number


def in_order(ids: Iterable[Id]) -> list[Id]:
    return sorted(ids, key=lambda key: (isinstance(key, str), key))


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


def _read(path: Path, given: Path) -> Split:
    document = read_without_masks(path)
    categories, images = read_tables(document, path)
    for number, row in enumerate(document.get("annotations") or [], start=1):
        try:
            image, category = id_key(row["image_id"]), id_key(row["category_id"])
            if image not in images:
                raise TrompeError(f'its image, {image}, is not in "images"')
            if category not in categories:
                raise TrompeError(f'its category, {category}, is not in "categories"')
            flags = as_flag(row.get("iscrowd")), as_flag(row.get("ignore"))
            images[image].marks.append(Mark(categories[category], corners(row["bbox"]), *flags))
        except (KeyError, TypeError, TrompeError) as error:
            raise fault(f"{path}: annotation number {number}", error) from None
    names = [entry.name for entry in images.values()]
    folders = folders_for(path.parent, given, _split_name(path), names)
    entries = [entry._replace(folders=folders) for entry in images.values()]
    return Split(entries, [categories[key] for key in in_order(categories)])


def read_tables(document: Any, path: Path) -> tuple[dict[Id, str], dict[Id, Entry]]:
    """The categories' names and the images, each by id."""
    if isinstance(document, list):
        raise TrompeError(
            f"{path} is a list, as detection results and Label Studio's own JSON are; "
            'COCO annotations have "images", "annotations" and "categories"'
        )
    for key, absent in (("images", None), ("categories", None), ("annotations", [])):
        if not isinstance(document, dict) or not isinstance(document.get(key) or absent, list):
            raise TrompeError(f'{path} is not COCO annotations: it has no list of "{key}"')
    categories: dict[Id, str] = {}
    images: dict[Id, Entry] = {}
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
            image = id_key(row["id"])
            name = str(row.get("file_name") or row.get("coco_url") or image)
            size = round(float(row.get("width") or 0)), round(float(row.get("height") or 0))
            entry = Entry(name.strip().replace("\\", "/"), size, [], (), as_id(str(image)))
            if images.setdefault(image, entry) != entry:
                raise TrompeError(f"an earlier image also has the id {row['id']}")
    except (KeyError, TypeError, ValueError, OverflowError, TrompeError) as error:
        raise fault(f"{path}: {where}", error) from None
    return categories, images


def coco_file(path: Path) -> Source:
    return Source(path.parent, {_split_name(path): partial(_read, path, path.parent)})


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
    root = common_folder(owner(path.parent) for path in files)
    return Source(root, {name: partial(_read, path, tree.root) for name, path in by_split.items()})


def _is_coco(path: Path) -> bool:
    is_json = path.name.lower().removesuffix(".gz").endswith(".json")
    return is_json and any(map(_COCO_KEY.search, skim(path)))


def _split_name(path: Path) -> str:
    """From `instances_val2017.json`, `valid/_annotations.coco.json` or CVAT's `instances_day`."""
    if subset := re.match(r"instances_([^.]+)", path.name):
        return subset[1]
    return split_in([owner(path.parent).name, *re.split(r"[-_. ]", path.name)]) or UNSPLIT
