"""Saved detections: one scene, or a COCO results file with a scene for each image."""

import math
from collections import defaultdict
from pathlib import Path

from trompe.datasets.coco import Row, corners, fault, id_key, read_tables, read_without_masks
from trompe.datasets.entries import Entry
from trompe.datasets.photographs import NameIndex, loose_key
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.storage.limits import MAX_ANNOTATED_OBJECTS
from trompe.storage.validation import as_flag
from trompe.values.boxes import as_box
from trompe.values.labels import COCO_LABELS, tidy_label
from trompe.values.scene import Object, Scene

RESULTS_THRESHOLD = 0.5

Id = int | str
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = (number for number in range(1, 91) if number not in _UNUSED_COCO_IDS)
_COCO_CATEGORIES: dict[Id, str] = dict(zip(_COCO_IDS, COCO_LABELS, strict=True))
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
            tables = read_tables(document, path, ())
        # Some tools save detections in the shape of annotations, which have no scores.
        document = [{"score": 1} | r if isinstance(r, dict) else r for r in document["annotations"]]
    if not isinstance(document, list):
        scene = Scene.from_dict(document, f"{path} is not a scene")
        return [(str(path), scene if threshold is None else scene.scoring_over(threshold))]
    if not document or not all(isinstance(row, dict) for row in document):
        raise TrompeError(f'{path} has no detections like {{"image_id": 1, "bbox": ...}}')
    if annotations is not None:
        tables = read_tables(read_without_masks(Path(annotations)), Path(annotations), ())
    if tables is None and needs_size:
        raise TrompeError(
            f"{path} does not give its images' sizes, which placement needs; "
            "give the dataset's COCO file with --annotations"
        )
    categories, images = tables or (_assumed_categories(document, path), None)
    cut = RESULTS_THRESHOLD if threshold is None else threshold
    results = _Results(path, categories, images, str(annotations or path))
    return results.scenes(document, cut)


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


class _Results:
    def __init__(
        self, path: Path, categories: dict[Id, str], images: dict[Id, Entry] | None, owner: str
    ) -> None:
        self.path, self.categories, self.images, self.owner = path, categories, images, owner
        self.entries = list((images or {}).values())
        self.by_name = NameIndex([entry.name for entry in self.entries], loose_key)

    def scenes(self, rows: list[Row], threshold: float) -> list[tuple[str, Scene]]:
        found: dict[Id, list[Object]] = defaultdict(list)
        first_rows: dict[Id, Row] = {}
        for number, row in enumerate(rows, start=1):
            try:
                image, detection = id_key(row["image_id"]), self._object(row)
            except (KeyError, TypeError, ValueError, TrompeError) as error:
                raise fault(f"{self.path}: detection number {number}", error) from None
            first_rows.setdefault(image, row)
            if not as_flag(row.get("iscrowd")):
                found[image].append(detection)
        scenes = []
        for image in sorted(first_rows, key=lambda key: (isinstance(key, str), key)):
            name, size = self._image(image, first_rows[image], found[image])
            kept = [detection for detection in found[image] if detection.score > threshold]
            if len(kept) > MAX_ANNOTATED_OBJECTS:
                raise TrompeError(
                    f"{self.path}: {name} has more objects than the limit of "
                    f"{MAX_ANNOTATED_OBJECTS:,}"
                )
            scenes.append((name, Scene(*size, tuple(sorted(kept, key=lambda o: -o.score)))))
        return scenes

    def _object(self, row: Row) -> Object:
        label = _written_name(row) or self.categories.get(id_key(row["category_id"]))
        if label is None:
            raise TrompeError(f"its category, {row['category_id']}, is not in {self.owner}")
        if not 0 <= (score := float(row["score"])) <= 1:
            raise TrompeError(f"a score is from 0 to 1, not {score:g}")
        x1, y1, x2, y2 = corners(row["bbox"])
        return Object(label, as_box((x1, y1, max(x1, x2), max(y1, y2))), score)

    def _image(self, image: Id, row: Row, found: list[Object]) -> tuple[str, tuple[int, int]]:
        name = str(row.get("file_name") or image)
        if self.images is None:  # the boxes' reach is all that is known of the image's size
            width, height = (max([1, *(math.ceil(o.box[at]) for o in found)]) for at in (2, 3))
            return name, (width, height)
        # Ultralytics writes the file's name as the id, and a name such as 7.jpg as the id 7.
        if "file_name" in row or image not in self.images:
            if (position := self.by_name.find(name)) is not None:
                return self.entries[position].name, self.entries[position].size
            if image not in self.images:
                raise TrompeError(f"{self.path} has the image {name}, and {self.owner} does not")
        return self.images[image].name, self.images[image].size
