"""A model's own table of labels, from a file or from the model."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError, explained
from trompe.storage.files import read_lines, read_text
from trompe.values.labels import tidy_label


def read_labels(path: Path) -> list[str]:
    """Class names in the model's order: one a line, or the `names` of a YAML or JSON file."""
    is_json = path.suffix.lower() == ".json"
    if not is_json and path.suffix.lower() not in (".yaml", ".yml"):
        table = _listed([line for _, line in read_lines(path)])
    else:
        import yaml

        text = read_text(path)
        with explained(f"cannot read {path}"):
            table = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    with explained(f"cannot read {path}"):
        names = names_in_order(table.get("names", table) if isinstance(table, dict) else table)
        if not names or not all(names):
            raise TrompeError("a name is missing; give one for each class")
    return names


def _listed(lines: list[str]) -> Any:
    """Names on lines of their own, which may be numbered, or all on one."""
    if len(lines) == 1:
        lines = re.split(r"[,;\t]", lines[0].rstrip(",;\t"))
    numbered = [re.fullmatch(r"(\d+)\s*[\s:,;]\s*(.+)", line) for line in lines]
    table = {int(found[1]): found[2] for found in numbered if found}
    if len(table) == len(lines) > 1 and _counts_up(table):
        lines = names_in_order(table)
    return [line.strip().rstrip(",;").strip("\"'") for line in lines]


def _counts_up(numbers: Iterable[int]) -> bool:
    ordered = sorted(numbers)
    return any(ordered == list(range(first, first + len(ordered))) for first in (0, 1))


def names_in_order(table: Any) -> list[str]:
    """From a list of names, or a mapping from index to name."""
    if isinstance(table, dict) and all(str(key).isdecimal() for key in table):
        if not _counts_up(map(int, table)):
            raise TrompeError("its classes' numbers have a gap; give a name for each class")
        table = [table[key] for key in sorted(table, key=int)]
    if not isinstance(table, list) or not all(isinstance(name, str | int) for name in table):
        raise TrompeError("it holds no list of names")
    return [tidy_label(str(name)) for name in table]


def checked_classes(labels: list[str], count: int, owner: str) -> list[str]:
    if len(labels) != count:
        raise TrompeError(f"{owner} has {count} classes, but {len(labels)} labels are given")
    return labels
