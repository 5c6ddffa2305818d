"""YOLO: a text of boxes for each image, found by a data.yaml, Darknet's obj.data or their names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from trompe.datasets.entries import Entry, Mark, Source, Split
from trompe.datasets.layout import UNSPLIT, Tree, common_folder, role, skim, split_in
from trompe.datasets.photographs import IMAGE_FOLDERS, name_key
from trompe.errors import TrompeError, explained
from trompe.storage.files import portable_path, read_lines, read_text
from trompe.storage.limits import MAX_LABEL_FILE_BYTES
from trompe.storage.validation import tidy_key
from trompe.values.boxes import Box
from trompe.values.images import SUFFIXES, is_image, is_image_name
from trompe.values.labels import tidy_label

NAMES_FILE = re.compile(r"(classes|labels)\.txt|[^.].*\.(names|labels)", re.IGNORECASE)
_NAMES_KEY = re.compile(r"\bnames\W{0,9}[:=]", re.IGNORECASE)
_USUAL_CONFIGS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "obj.data")
_FARTHEST_SHARE = 2.0  # boxes stick out of the image, but pixels are far larger
_IMAGE_FOLDERS = tuple(name.lower() for name in IMAGE_FOLDERS)
_LABEL_FOLDERS = ("labels", "annotations", "label")


class Classes(NamedTuple):
    names: Mapping[int, str]
    path: Path
    has_keypoints: bool = False


ClassesIn = Callable[[Path], Classes]
Pairs = dict[Path, Path | None]  # an image, or its place without an extension, and its labels


def _read_labels(path: Path, classes: Classes) -> list[Mark]:
    """A repeated row counts once, as in Ultralytics. Two polygons may still share a box."""
    marks: dict[tuple[float, bytes], Mark] = {}
    for number, line in read_lines(path, MAX_LABEL_FILE_BYTES):
        try:
            index, *values = map(float, _fields(line))
            # A fifth number is a confidence or a track id.
            values = values[:4] if len(values) == 5 or classes.has_keypoints else values
            if not index.is_integer() or int(index) not in classes.names:
                count = len(classes.names)
                raise TrompeError(f"class {index:g} is not among the {count} in {classes.path}")
            mark = Mark(classes.names[int(index)], _box(values))
        except (ValueError, TrompeError) as error:
            other = f'"{line[:60]}" is not a class number and coordinates'
            cause = error if isinstance(error, TrompeError) else other
            raise TrompeError(f"{path}, line {number}: {cause}") from None
        marks.setdefault((index, np.array(values, np.float32).tobytes()), mark)
    return list(marks.values())


def _fields(line: str) -> list[str]:
    fields = line.partition("#")[0].replace(";", " ").replace(", ", " ").split()
    # Where spaces part the numbers, a comma can only be a decimal one.
    return fields[0].split(",") if len(fields) == 1 else [f.replace(",", ".") for f in fields]


def _box(values: list[float]) -> Box:
    if len(values) < 4 or len(values) % 2:
        raise TrompeError(f"{len(values)} numbers are neither a box (cx cy w h) nor a polygon")
    if not all(abs(value) < _FARTHEST_SHARE for value in values):
        hint = "; keypoints need a kpt_shape in data.yaml" if len(values) > 4 else ""
        raise TrompeError(f"coordinates must be shares of the image's size, from 0 to 1{hint}")
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _has_rows(path: Path) -> bool:
    """Whether a text is meant as labels, even faulty ones, and not as notes, a list or anchors."""
    for fields in map(_fields, next(skim(path), "").splitlines()):
        with suppress(ValueError):
            box = [abs(float(field)) for field in fields[1:5]]
            if len(box) == 4 and (len(fields) < 7 or max(box) < _FARTHEST_SHARE):
                return True
    return False


def _twin(folder: Path, old: tuple[str, ...], new: str) -> Path:
    """From `images/train` to `labels/train`, or back."""
    for above in (folder, *folder.parents):
        if above.name.lower() in old:
            spelled = filter(Path.is_dir, map(above.with_name, (new, new.title())))
            return next(spelled, above.with_name(new)) / folder.relative_to(above)
    return folder


_label_folder = partial(_twin, old=_IMAGE_FOLDERS, new="labels")
_image_folder = partial(_twin, old=_LABEL_FOLDERS, new="images")


def _pair_key(folder: Path, name: str) -> tuple[str, ...]:
    """What `images/train/a.jpg` and `labels/train/a` share."""
    neutral = _IMAGE_FOLDERS + _LABEL_FOLDERS
    return *(step for step in folder.parts if step.lower() not in neutral), name_key(name)


def _pairs_of(folder: Path) -> Pairs:
    tree = Tree(*filter(Path.is_dir, {folder, _label_folder(folder), _image_folder(folder)}))
    images, texts = tree.files(*SUFFIXES), tree.files(".txt")
    by_key = {_pair_key(path.parent, path.stem): path for path in texts}
    pairs = {image: by_key.get(_pair_key(image.parent, image.name)) for image in images}
    if not any(pairs.values()):  # LabelImg saves to a folder of any name
        counts = Counter(key[-1] for key in by_key)
        by_name = {key[-1]: path for key, path in by_key.items() if counts[key[-1]] == 1}
        pairs = {image: by_name.get(name_key(image.name)) for image in images}
    alone = {path: _has_rows(path) for path in set(texts) - set(pairs.values())}
    # An empty text is an image only among other labels that have no photograph.
    places = {path.parent: _image_folder(path.parent) for path in alone if alone[path]}
    for path, has_rows in alone.items():
        if has_rows or (path.parent in places and not next(skim(path), "").strip()):
            pairs[places[path.parent] / path.stem] = path
    return pairs


def _listed_pairs(path: Path, root: Path) -> Pairs:
    """An image that is listed, and has neither a photograph nor labels here, is passed over."""
    contents: dict[Path, tuple[Path, dict[tuple[str, ...], Pairs]]] = {}
    pairs: Pairs = {}
    for number, line in read_lines(path):
        listed = portable_path(line.strip('"'))
        if listed.parent not in contents:
            folder = _located(listed.parent, path.parent) or _located(listed.parent, root)
            if folder is None:
                raise TrompeError(f"{path}, line {number}: {listed.parent} is not in {root}")
            by_key = {_pair_key(a.parent, a.name): {a: b} for a, b in _pairs_of(folder).items()}
            contents[listed.parent] = folder, by_key
        folder, by_key = contents[listed.parent]
        pairs |= by_key.get(_pair_key(folder, listed.name), {})
    return pairs


def _read(root: Path, classes_in: ClassesIn, *places: Path | Pairs) -> Split:
    """A place is a folder, a list of images, or pairs that are found already."""
    pairs: Pairs = {}
    for place in places:
        if isinstance(place, Path):
            place = _listed_pairs(place, root) if place.is_file() else _pairs_of(place)
        pairs |= place
    entries, tables = [], {}
    for image, labels in sorted(pairs.items()):
        marks = []
        if labels:
            classes = classes_in(labels.parent)
            tables[classes.path], marks = classes.names, _read_labels(labels, classes)
        name = os.path.relpath(image, root).replace(os.sep, "/")
        entries.append(Entry(name, (0, 0), marks, (root,) if is_image(image) else (), None, True))
    return Split(entries, [names[key] for names in tables.values() for key in sorted(names)])


def yolo_file(path: Path) -> Source:
    """The dataset of a config, or the one beside a file of names."""
    config, classes = _read_config(path)
    root, base = path.parent, config.get("path")
    base = portable_path(base if isinstance(base, str) else "")
    read = partial(_read, root, lambda _: classes)
    source = Source(root, {}, read)
    for key, value in config.items():
        if role(key) or str(value).endswith(f"{key}.txt"):  # CVAT's subsets have any name
            written = value if isinstance(value, list) else [value]
            places = {str(at): _located(base / portable_path(str(at)), root) for at in written}
            if lost := [place for place, found in places.items() if found is None]:
                source.absent[key] = f"{path} has {key}: {lost[0]}, which is not there or in {root}"
            else:
                source.splits[key] = partial(read, *filter(None, places.values()))
    return source if source.splits or source.absent else _scanned(root, lambda _: classes)


def find_yolo_config(tree: Tree) -> Source | None:
    config = _config_among(tree.files(".yaml", ".yml", ".data"))
    return yolo_file(config) if config else None


def _config_among(paths: list[Path]) -> Path | None:
    """The outermost, and among those the one with the usual name."""
    ranks = sorted(
        (len(path.parts), path.name.lower() not in _USUAL_CONFIGS, path.suffix == ".data", path)
        for path in paths
        if path.name == "data.yaml" or _NAMES_KEY.search(next(skim(path), ""))
    )
    if len(ranks) > 1 and ranks[0][:3] == ranks[1][:3]:
        raise TrompeError(f"both {ranks[0][3]} and {ranks[1][3]} describe a dataset; give one")
    return ranks[0][3] if ranks else None


def find_yolo_labels(tree: Tree) -> Source | None:
    if not any(map(_has_rows, texts := tree.files(".txt"))):
        return None
    tables = [p for p in tree.files(".txt", ".names", ".labels") if NAMES_FILE.fullmatch(p.name)]
    root = common_folder(path.parent for path in texts + tables)
    for above in tree.root.parents[:2]:  # the folder may be one split, or that split's `labels`
        if not tables:
            config = _config_among([*above.glob("[!.]*.y*ml"), *above.glob("[!.]*.data")])
            names = (path for path in above.glob("*.*") if NAMES_FILE.fullmatch(path.name))
            tables = [config] if config else sorted(names)
    return replace(_scanned(tree.root, cache(partial(_nearest, tables))), root=root)


def _scanned(root: Path, classes_in: ClassesIn) -> Source:
    """Splits come from lists such as train.txt, or else from the names of folders."""
    read = partial(_read, root, classes_in)
    if lists := [p for p in root.glob("*.[tT][xX][tT]") if role(p.stem) and _is_list(p)]:
        return Source(root, {path.stem: partial(read, path) for path in sorted(lists)}, read)
    pairs, by_split = _pairs_of(root), defaultdict[str, Pairs](dict)
    labelled = {image.parent for image, labels in pairs.items() if labels}
    for image, labels in pairs.items():
        if image.parent in labelled or _label_folder(image.parent) != image.parent:  # not a logo
            steps = Path(os.path.relpath(labels or image, root.parent)).parts[:-1]
            words = [re.sub(r"^obj_(.+)_data$", r"\1", step) for step in steps]
            by_split[split_in(words) or UNSPLIT][image] = labels
    return Source(root, {name: partial(read, each) for name, each in by_split.items()}, read)


def _is_list(path: Path) -> bool:
    """It names images, or else label files without their extension. Notes do neither."""
    names = [portable_path(line.strip('" ')).name for line in next(skim(path), "").splitlines()]
    if any(map(is_image_name, names)):
        return True
    return not {text.stem for text in Tree(path.parent).files(".txt")}.isdisjoint(names)


def _nearest(tables: list[Path], folder: Path) -> Classes:
    """LabelImg saves a classes.txt in every folder, each in an order of its own."""
    near = ([path for path in tables if path.parent == at] for at in (folder, *folder.parents))
    found = [_read_config(path)[1] for path in next(filter(None, near), tables)]
    if not found:
        raise TrompeError(f"{folder} has YOLO labels, but no classes.txt or data.yaml to name them")
    if other := next((each for each in found if each.names != found[0].names), None):
        raise TrompeError(f"both {found[0].path} and {other.path} could name the classes; give one")
    return found[0]


def _read_config(path: Path) -> tuple[dict[str, Any], Classes]:
    if NAMES_FILE.fullmatch(path.name):
        return {}, Classes(_read_names(path), path)
    if path.suffix.lower() == ".data":
        lines = (line.partition("=") for _, line in read_lines(path, MAX_LABEL_FILE_BYTES))
        document: Any = {key: value.strip().strip("\"'") for key, _, value in lines}
    else:
        text = read_text(path, MAX_LABEL_FILE_BYTES)
        with explained(f"{path} is not valid YAML"):
            # This loader builds only text, lists and tables, so a class called `no` stays "no".
            document = yaml.load(text, yaml.BaseLoader)
    items = document.items() if isinstance(document, dict) else ()
    config = {
        tidy_key(key): value for key, value in items if value not in ("", "null", "~", "None")
    }
    if isinstance(names := config.get("names"), str):
        if not (file := _located(portable_path(names), path.parent)):
            raise TrompeError(f"{path} has names: {names}, which is not there or in {path.parent}")
        return config, Classes(_read_names(file), file, "kpt_shape" in config)
    names = {str(at): name for at, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise TrompeError(f"{path} needs the classes' names, as in names: [cat, dog]")
    table = {int(key): tidy_label(name) for key, name in names.items()}
    return config, Classes(table, path, "kpt_shape" in config)


def _read_names(path: Path) -> dict[int, str]:
    names = {number - 1: tidy_label(line) for number, line in read_lines(path, comments=False)}
    # LabelImg gives a blank line a class number, and Darknet does not.
    if blank := [at for at in range(len(names) or 1) if at not in names]:
        raise TrompeError(f"{path}, line {blank[0] + 1} is blank; write one class's name a line")
    return names


def _located(written: Path, root: Path) -> Path | None:
    """Where a path is now: as written, or the longest ending of it that is under `root`."""
    steps = [step for step in written.parts if step not in ("..", written.anchor)]
    # An ending keeps the split's name, or a lost valid/images would be taken for images.
    named = split_in(steps)
    last = max((at for at, step in enumerate(steps) if step == named), default=len(steps) - 1)
    endings = [Path(*steps[start:]) for start in range(last + 1)]
    # Roboflow writes ../train/images for a folder beside data.yaml; Darknet starts a folder up.
    inside = [root / ending for ending in endings[:1] if not written.is_absolute()]
    moved = [top / ending for top in (root, root.parent) for ending in endings]
    for place in map(os.path.normpath, (*inside, root / written, root.parent / written, *moved)):
        if os.path.exists(place) or os.path.isdir(_label_folder(Path(place))):  # noqa: PTH110, PTH112
            return Path(place)
    return None
