"""COCO JSON: the official files, and those of Roboflow, CVAT and Label Studio."""

import math
from pathlib import Path
from typing import Any

from trompe.boxes import Box
from trompe.datasets.entries import Entry, Mark, Split, as_id
from trompe.datasets.photographs import Folders, Listings
from trompe.errors import TrompeError, one_line
from trompe.files import read_json
from trompe.images import image_size
from trompe.labels import tidy_label
from trompe.limits import MAX_ANNOTATION_BYTES
from trompe.validation import as_flag, tidy_key

Row = dict[str, Any]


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
