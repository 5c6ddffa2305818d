"""YOLO's text files: one image's labels, and the list of class names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trompe.boxes import Box
from trompe.datasets.entries import Mark
from trompe.errors import TrompeError
from trompe.files import read_lines
from trompe.labels import tidy_label
from trompe.limits import MAX_ANNOTATED_OBJECTS, MAX_LABEL_FILE_BYTES

_FARTHEST_SHARE = 2.0  # boxes stick out of the image, but pixels are far larger


@dataclass(frozen=True)
class Classes:
    names: Mapping[int, str]
    path: Path
    has_keypoints: bool = False


def read_classes(path: Path) -> Classes:
    names: dict[int, str] = {}
    for number, line in read_lines(path, comments=False):
        if number != len(names) + 1:
            # LabelImg gives a blank line a class number, and Darknet does not.
            raise TrompeError(
                f"{path}, line {len(names) + 1} is blank, which leaves the class numbers in doubt; "
                "remove it or write a name"
            )
        names[len(names)] = tidy_label(line)
    if not names:
        raise TrompeError(f"{path} is empty; write the classes' names in it, one a line")
    return Classes(names, path)


def read_labels(path: Path, classes: Classes, size: tuple[int, int]) -> list[Mark]:
    width, height = size
    marks: list[Mark] = []
    for number, line in read_lines(path, MAX_LABEL_FILE_BYTES):
        try:
            index, *values = _numbers(line)
            x1, y1, x2, y2 = _box(values, classes.has_keypoints)
            if not index.is_integer() or int(index) not in classes.names:
                count = len(classes.names)
                raise TrompeError(f"class {index:g} is not among the {count} in {classes.path}")
            if len(marks) == MAX_ANNOTATED_OBJECTS:
                raise TrompeError(f"more objects than the limit of {MAX_ANNOTATED_OBJECTS:,}")
        except TrompeError as error:
            raise TrompeError(f"{path}, line {number}: {error}") from None
        box = x1 * width, y1 * height, x2 * width, y2 * height
        marks.append(Mark(classes.names[int(index)], box))
    return marks


def _numbers(line: str) -> list[float]:
    fields = line.partition("#")[0].replace(";", " ").replace(", ", " ").split()
    # Where spaces part the numbers, a comma can only be a decimal one.
    fields = fields[0].split(",") if len(fields) == 1 else [f.replace(",", ".") for f in fields]
    try:
        return [float(field) for field in fields or [""]]
    except ValueError:
        raise TrompeError(f'"{line[:60]}" is not a class number and coordinates') from None


def _box(values: list[float], has_keypoints: bool) -> Box:
    # A fifth number is a confidence or a track id.
    if len(values) == 5 or has_keypoints:
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise TrompeError(
            f"{len(values)} coordinates are neither a box (cx cy w h) nor a polygon (x y x y ...)"
        )
    if not all(abs(value) <= _FARTHEST_SHARE for value in values):
        raise TrompeError("coordinates must be shares of the image's size, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
