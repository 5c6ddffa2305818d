"""Saved detections: one scene, or a COCO results file with a scene for each image."""

import math
import re
from collections import defaultdict
from pathlib import Path

from trompe.datasets.coco import (
    Id,
    Row,
    corners,
    fault,
    id_key,
    in_order,
    read_tables,
    read_without_masks,
)
from trompe.datasets.entries import Entry
from trompe.datasets.photographs import NameIndex
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS
from trompe.storage.validation import as_flag
from trompe.values.boxes import as_box
from trompe.values.labels import COCO_LABELS, tidy_label
from trompe.values.scene import Object, Scene

RESULTS_THRESHOLD = 0.5

_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = (number for number in range(1, 91) if number not in _UNUSED_COCO_IDS)
_COCO_CATEGORIES: dict[Id, str] = dict(zip(_COCO_IDS, COCO_LABELS, strict=True))
_LEADING_ZEROS = re.compile(r"(?<![^/])0+(?=\d[^/]*$)")
_NAME_KEYS = ("category_name", "class_name", "label", "category", "name")


def load_scenes(
    path: PathLike,
    annotations: PathLike | None = None,
    threshold: float | None = None,
    needs_size: bool = False,
) -> list[tuple[str, Scene]]:
    """Named scenes, with the objects that score over `threshold` (for results, 0.5 by default)."""
    path = Path(path)
    document = read_without_masks(path)
    tables = None
    if isinstance(document, dict) and isinstance(document.get("annotations"), list):
        if annotations is None and "categories" in document:
            tables = read_tables(document, path)
        # Some tools save detections in the shape of annotations, which have no scores.
        document = [{"score": 1} | r if isinstance(r, dict) else r for r in document["annotations"]]
    if not isinstance(document, list):
        scene = Scene.from_dict(document, f"{path} is not a scene")
        return [(str(path), scene if threshold is None else scene.scoring_over(threshold))]
    if not document or not all(isinstance(row, dict) for row in document):
        raise TrompeError(f'{path} has no detections like {{"image_id": 1, "bbox": ...}}')
    if annotations is not None:
        tables = read_tables(read_without_masks(Path(annotations)), Path(annotations))
    if tables is None and needs_size:
        raise TrompeError(
            f"{path} does not give its images' sizes, which placement needs; "
            "give the dataset's COCO file with --annotations"
        )
    categories, images = tables or (_assumed_categories(document, path), None)
    cut = RESULTS_THRESHOLD if threshold is None else threshold
    owner = str(annotations or path)
    found: dict[Id, list[Object]] = defaultdict(list)
    file_names: dict[Id, str] = {}
    for number, row in enumerate(document, start=1):
        try:
            image, detection = id_key(row["image_id"]), _object(row, categories, owner)
        except (KeyError, TypeError, ValueError, TrompeError) as error:
            raise fault(f"{path}: detection number {number}", error) from None
        found[image] += [] if as_flag(row.get("iscrowd")) else [detection]
        if (name := row.get("file_name")) and file_names.setdefault(image, str(name)) != str(name):
            raise TrompeError(f"{path}: {file_names[image]} and {name} have one image_id, {image}")
    meant = _meant(in_order(found), file_names, images, path, owner) if images else {}
    scenes = []
    for image in in_order(found):
        # Without annotations, the boxes' reach is all that is known of the image's size.
        reach = (max([1, *(math.ceil(o.box[at]) for o in found[image])]) for at in (2, 3))
        name, (width, height) = meant[image][:2] if meant else (file_names.get(image, image), reach)
        kept = sorted((o for o in found[image] if o.score > cut), key=lambda o: -o.score)
        if min(width, height) <= 0:
            raise TrompeError(f"{owner}: {name} has no width and height")
        if len(kept) > MAX_ANNOTATED_OBJECTS:
            raise TrompeError(f"{path}: {name} has more than {MAX_ANNOTATED_OBJECTS:,} objects")
        scenes.append((str(name), Scene(width, height, tuple(kept))))
    return scenes


def _written_name(row: Row) -> str | None:
    names = (row.get(key) for key in _NAME_KEYS)
    return next((tidy_label(name) for name in names if isinstance(name, str)), None) or None


def _assumed_categories(rows: list[Row], path: Path) -> dict[Id, str]:
    """Ids up to 80 fit COCO's numbering, its 80 labels counted in order, and most other sets."""
    ids = {id_key(r["category_id"]) for r in rows if "category_id" in r and not _written_name(r)}
    if ids and not (ids <= _COCO_CATEGORIES.keys() and max(map(int, ids)) > len(COCO_LABELS)):
        raise TrompeError(
            f"{path} has category ids but no names, and they need not be COCO's; "
            "give the dataset's COCO file with --annotations"
        )
    return _COCO_CATEGORIES


def _object(row: Row, categories: dict[Id, str], owner: str) -> Object:
    label = _written_name(row) or categories.get(id_key(row["category_id"]))
    if label is None:
        raise TrompeError(f"its category, {row['category_id']}, is not in {owner}")
    if not 0 <= (score := float(row["score"])) <= 1:
        raise TrompeError(f"a score is from 0 to 1, not {score:g}")
    x1, y1, x2, y2 = corners(row["bbox"])
    return Object(label, as_box((x1, y1, max(x1, x2), max(y1, y2))), score)


def _meant(
    ids: list[Id], file_names: dict[Id, str], images: dict[Id, Entry], path: Path, owner: str
) -> dict[Id, Entry]:
    """Ids are the dataset's in a whole file, or else names: Ultralytics writes 007.jpg as 7."""
    entries = list(images.values())
    index = NameIndex([_LEADING_ZEROS.sub("", entry.name) for entry in entries])
    names = {at: file_names.get(at, str(at)) for at in ids}
    matches = {at: index.matches(_LEADING_ZEROS.sub("", name)) for at, name in names.items()}
    by_name = {at: entries[found[0]] for at, found in matches.items() if len(found) == 1}
    by_id = {at: images[at] for at in ids if at in images}
    if len(by_name) < len(ids) and len(by_id) < len(ids):
        lost = next(at for at in ids if at not in max(by_id, by_name, key=len))
        raise TrompeError(f"{path} has the image {names[lost]}, and {owner} does not")
    if len(by_name) == len(by_id) and not file_names and by_name != by_id:
        at = next(at for at in ids if by_name[at] != by_id[at])
        raise TrompeError(
            f"{path}: image_id {at} is {by_id[at].name} by the ids in {owner}, and "
            f'{by_name[at].name} by its names; add a "file_name" to the detections'
        )
    return by_name if len(by_name) == len(ids) else by_id
