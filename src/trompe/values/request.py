"""What the attacker asks for, and the file that holds many such requests."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trompe.errors import TrompeError, explained, suggestion
from trompe.storage.files import PathLike, portable_path, read_json, read_lines
from trompe.storage.limits import MAX_PLANNED_OBJECTS
from trompe.storage.validation import tidy_keys, validated
from trompe.values.boxes import Box
from trompe.values.scene import checked_box

DRAWN_TARGETS = ("random", "near", "mid", "far")
ALL = "all"

DEFAULT_RETRIES = 5  # of a few-query attack
HIGHEST_EPS = 64  # that the search for the smallest tries

Budget = int | Literal["min"]
Kind = Literal["R1", "R2", "R3", "hide", "untargeted"]
Selector = int | str | Box


@dataclass(frozen=True)
class Request:
    """With `object`, that object becomes `target` (R1). Without, `target` appears (R2), or appears
    exactly `count` times (R3). Several targets (`"cat,dog"`) ask for `count` of each. `hide` is a
    label or `"all"`; with `object` it hides that object. `untargeted` asks that the detector
    lose, mislabel and invent as much as possible.
    """

    target: str | tuple[str, ...] | None = None
    object: Selector | None = None
    count: int | None = None
    hide: str | bool | None = None
    untargeted: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.target, list):
            self._set("target", tuple(self.target))
        if self.object is not None:
            self._set("object", _parsed_selector(self.object))
        if isinstance(self.hide, bool):
            self._set("hide", ALL if self.hide else None)
        if self.untargeted:
            if any(part is not None for part in (self.target, self.object, self.count, self.hide)):
                raise TrompeError("an untargeted request takes no target, object, count or hiding")
        elif self.hide is not None:
            if self.target is not None or self.count is not None:
                raise TrompeError("a request to hide takes no target and no count")
        elif not self.target:
            raise TrompeError("a request needs a target (--target), --hide or --untargeted")
        elif self.object is not None and self.count is not None:
            raise TrompeError("a request names an object or a count, not both")
        if self.count is not None and not 1 <= self.count <= MAX_PLANNED_OBJECTS:
            raise TrompeError(
                f"the count must be from 1 to {MAX_PLANNED_OBJECTS}, not {self.count}"
            )

    def _set(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)

    @property
    def targets(self) -> tuple[str, ...]:
        """One label for each object asked for."""
        if self.target is None:
            return ()
        names = (self.target,) if isinstance(self.target, str) else self.target
        return tuple(name for name in names for _ in range(self.count or 1))

    @property
    def kind(self) -> Kind:
        if self.untargeted:
            return "untargeted"
        if self.hide is not None:
            return "hide"
        if self.object is not None:
            return "R1"
        return "R2" if self.count is None and len(self.targets) == 1 else "R3"

    @property
    def needs_context(self) -> bool:
        """Only a label that is to appear has to be made believable."""
        return self.target is not None

    def to_dict(self) -> dict[str, Any]:
        given = {
            key: value
            for key, value in vars(self).items()
            if value is not None and value is not False
        }
        return {key: list(one) if isinstance(one, tuple) else one for key, one in given.items()}

    def __str__(self) -> str:
        if self.untargeted:
            return "untargeted"
        chosen = self.object
        if isinstance(chosen, tuple):
            chosen = "at " + ",".join(f"{value:.0f}" for value in chosen)
        if self.hide is not None:
            return f"hide {self.hide}" if chosen is None else f"hide object {chosen}"
        names = self.target if isinstance(self.target, str) else ",".join(self.target or ())
        if chosen is not None:
            return f"object {chosen} → {names}"
        return f"{names} appears" if self.kind == "R2" else f"exactly {self.count or 1} × {names}"


def _parsed_selector(given: Any) -> Selector:
    if isinstance(given, str):
        numbers = given.strip(" []()").replace(",", " ").replace(";", " ").split()
        try:
            given = int(given) if len(numbers) == 1 else [float(number) for number in numbers]
        except ValueError:
            return " ".join(given.split())
    if hasattr(given, "__len__"):
        if len(given) != 4:
            raise TrompeError(f"a box has four numbers, x1,y1,x2,y2, not {len(given)}")
        return checked_box(given)
    return int(given)


class ImageRequest(NamedTuple):
    image: Path
    request: Request
    extra: dict[str, Any]


def request_from_dict(row: dict[str, Any], where: str) -> Request:
    """Keys that are not a request's are left for the caller, unless they look mistyped."""
    known = [field.name for field in fields(Request)]
    for key in row.keys() - {*known, "image"}:
        if (hint := suggestion(key, known)).endswith("?") and key[:2] in {k[:2] for k in known}:
            raise TrompeError(f'{where}: unknown key "{key}"{hint}')
    given = {key: row[key] for key in known if row.get(key) not in (None, "")}
    if isinstance(box := given.get("object"), Sequence) and not isinstance(box, str):
        if len(box) != 4:
            raise TrompeError(f"{where}: a box has four numbers, x1, y1, x2, y2")
        given["object"] = tuple(validated(list[float], list(box), f"{where}: object"))
    return validated(Request, given, where)


def read_requests(path: PathLike) -> list[ImageRequest]:
    """One JSON object a line, with image paths relative to the file."""
    path = Path(path)
    requests = []
    for where, row in _rows(path):
        if not isinstance(row, dict) or not isinstance(row.get("image"), str):
            raise TrompeError(f'{where}: a request is like {{"image": "a.jpg", "target": "cat"}}')
        image = path.parent / portable_path(row["image"])
        requests.append(ImageRequest(image, request_from_dict(row, where), row))
    if not requests:
        raise TrompeError(f"{path} holds no requests")
    return requests


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith("//")]
    if lines and lines[0][1].startswith("["):  # the same requests as one JSON list
        for number, row in enumerate(tidy_keys(read_json(path)), start=1):
            yield f"{path}, request {number}", row
        return
    for number, line in lines:
        where = f"{path}, line {number}"
        with explained(f"{where} is not a JSON object on one line"):
            row = tidy_keys(json.loads(line.removesuffix(",")))
        yield where, row


def parse_eps(given: object) -> Budget:
    """A whole number of grey levels, `8/255` as papers write it, or `min`."""
    if isinstance(given, float) and 0 < given < 1 and abs(given * 255 - round(given * 255)) < 1e-9:
        return round(given * 255)  # 8/255, after Python has divided it
    text = str(given).strip().lower().replace(" ", "").removesuffix("/255")
    if text == "min":
        return "min"
    if not re.fullmatch(r"\d{1,3}(\.0*)?", text) or float(text) > 255:
        raise TrompeError(
            f'ε is a whole number of grey levels from 0 to 255, or min, so not "{given}"'
        )
    return int(float(text))
