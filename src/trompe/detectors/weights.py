"""Naming a model by its weights, and reading a file of labels."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import torch
import yaml

from trompe.errors import TrompeError, explained
from trompe.files import read_lines, read_text


def weights_digest(model: torch.nn.Module) -> str:
    hasher = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            hasher.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return hasher.hexdigest()[:16]


def read_labels(path: Path) -> list[str]:
    """Class names in the model's order: one a line, or the `names` of a YAML or JSON file."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        text = read_text(path)
        with explained(f"cannot read {path}"):
            table = (
                json.loads(text)
                if path.suffix.lower() == ".json"
                else yaml.load(text, yaml.BaseLoader)
            )
            return names_in_order(table.get("names", table) if isinstance(table, dict) else table)
    lines = [line for _, line in read_lines(path)]
    if len(lines) == 1:
        lines = re.split(r"[,;\t]", lines[0].rstrip(",;\t"))
    numbered = [re.fullmatch(r"(\d+)\s*[\s:,;]\s*(.+)", line) for line in lines]
    table = {int(found[1]): found[2] for found in numbered if found}
    if (
        len(table) == len(lines) > 1
        and max(table) - min(table) == len(table) - 1
        and min(table) <= 1
    ):
        lines = names_in_order(table)
    return [line.strip().rstrip(",;").strip("\"'") for line in lines]


def names_in_order(table: Any) -> list[str]:
    """From a list of names, or a mapping from index to name."""
    names = [table[key] for key in sorted(table, key=int)] if isinstance(table, dict) else table
    if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
        raise TrompeError("it holds no list of names")
    return [str(name) for name in names]


def checked_classes(labels: list[str], count: int, owner: str) -> list[str]:
    if len(labels) != count:
        raise TrompeError(f"{owner} has {count} classes, but {len(labels)} labels are given")
    return labels
