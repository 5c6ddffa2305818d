"""Hashes of users' code, so that editing one of their parts redoes its results and no others."""

import ast
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from trompe.files import digest, file_digest


def definition_hash(module: ModuleType, name: str) -> str:
    """A hash of what `name` can depend on: its file, and the modules beside it that it imports.

    Functions and classes of the file that nothing else there mentions are left out, so that a
    planner and a defence may share a file.
    """
    path = Path(module.__file__ or "")
    if path.suffix != ".py":
        return source_hash(getattr(module, name))
    statements = ast.parse(path.read_bytes()).body
    definitions: dict[str, list[ast.stmt]] = {}
    used = []
    for statement in statements:
        separable = isinstance(statement, ast.FunctionDef | ast.ClassDef)
        if separable and statement.name != name:  # type: ignore[attr-defined]
            definitions.setdefault(statement.name, []).append(statement)  # type: ignore[attr-defined]
        else:
            used.append(statement)
    for statement in used:  # grows while we walk it
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                used.extend(definitions.pop(node.id, []))
    neighbours = _neighbours(used, path.parent, set())
    return digest(
        name, [ast.dump(node) for node in used], sorted(map(file_digest, neighbours - {path}))
    )


def _neighbours(statements: list[ast.stmt], folder: Path, seen: set[Path]) -> set[Path]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        parent = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        for dotted in [parent, *(f"{parent}.{alias.name}" for alias in node.names)]:
            stem = folder.joinpath(*dotted.split("."))
            for path in (stem.parent / f"{stem.name}.py", stem / "__init__.py"):
                if stem != folder and path.is_file() and path not in seen:
                    seen.add(path)
                    _neighbours(ast.parse(path.read_bytes()).body, folder, seen)
    return seen


def source_hash(thing: Any) -> str:
    """A hash of the source of a function or object in memory, or of its name where it has none."""
    try:
        return digest(inspect.getsource(thing if inspect.isroutine(thing) else type(thing)))
    except (OSError, TypeError):
        return digest(getattr(thing, "__qualname__", type(thing).__qualname__))
