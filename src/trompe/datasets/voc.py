"""One Pascal VOC XML file: the official ones, and those of LabelImg, CVAT and Roboflow."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from trompe.boxes import as_box
from trompe.datasets.entries import Entry, Mark
from trompe.datasets.names import bare, loose_key
from trompe.datasets.photographs import Folders, Listings
from trompe.errors import TrompeError, explained
from trompe.files import read_bytes
from trompe.images import image_size
from trompe.labels import tidy_label
from trompe.limits import MAX_LABEL_FILE_BYTES
from trompe.validation import as_flag


def read_voc(path: Path, name: str, folders: Folders, listings: Listings) -> Entry:
    """`name` is the file's place among the annotations, without its extension."""
    content = read_bytes(path, MAX_LABEL_FILE_BYTES)
    with explained(f"cannot read {path}"):
        root = _parsed(bytes(content))
        name = _image_name(root, name, folders, listings)
        size = round(_number(root, "size/width", "0")), round(_number(root, "size/height", "0"))
        if min(size) <= 0:  # LabelImg writes 0 for an image that Qt could not measure
            photograph = next(listings.candidates(folders, name), None)
            if photograph is None:
                raise TrompeError("it has no <size>, and there is no photograph to measure")
            size = image_size(photograph)
        # Only the root's children: a person's <part>s have names and boxes too.
        return Entry(name, size, [_mark(item) for item in root.findall("object")], folders)


def _parsed(content: bytes) -> Element:
    try:
        root: Element = fromstring(content.lstrip())
    except DefusedXmlException:
        raise TrompeError("it declares XML entities, which are not expanded") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise TrompeError(f"it is <{root.tag}>, not VOC's <annotation>; export as VOC or COCO")
    return root


def _image_name(root: Element, name: str, folders: Folders, listings: Listings) -> str:
    """Files are often renamed in pairs, which leaves <filename> stale: it counts for less."""
    written = _text(root, "filename").replace("\\", "/").rpartition("/")[2]
    if loose_key(written) == loose_key(name.rpartition("/")[2]):
        return bare(name) + written[len(bare(written)) :]
    for candidate in (name, written):
        if photograph := next(listings.candidates(folders, candidate), None):
            return "".join(candidate.rpartition("/")[:2]) + photograph.name
    return name


def _mark(item: Element) -> Mark:
    if not (label := tidy_label(_text(item, "name"))):
        raise TrompeError("an <object> has no <name>")
    if item.find("bndbox") is None and (polygon := item.find("polygon")) is not None:
        xs, ys = (
            [_number(point, ".") for point in polygon.iter() if point.tag.startswith(axis)]
            for axis in "xy"
        )
        box = min(xs), min(ys), max(xs), max(ys)
    else:
        box = as_box(_number(item, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
    return Mark(label, box, difficult=as_flag(_text(item, "difficult")))


def _text(element: Element, place: str) -> str:
    return " ".join((element.findtext(place) or "").split())


def _number(element: Element, place: str, default: str = "") -> float:
    text = _text(element, place) or default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise TrompeError(f'{place} in <{element.tag}> must be a number, not "{text[:40]}"')
    return number
