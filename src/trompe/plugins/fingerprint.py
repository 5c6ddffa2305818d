"""Digests of code and of all that it depends on, so that a change redoes its work and no other."""

import ast
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CellType, CodeType, ModuleType
from typing import Any

import numpy as np

from trompe.plugins.sources import imported_files, source_of
from trompe.storage.digests import bytes_digest, digest, file_digest


def fingerprint(thing: Any) -> str:
    """Of a function or object in memory. A file's function has that of `python:FILE.py:name`."""
    home = _home(thing)
    return definition_hash(home, thing.__name__) if home else digest(_state(thing, {}))


def definition_hash(module: ModuleType, name: str) -> str:
    """Of what `name` can depend on: its file, and the user's modules that the file imports.

    Functions and classes of the file that nothing else there mentions are left out, so that a
    planner and a defence may share a file.
    """
    thing, path = getattr(module, name), Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py":
        return digest(_state(thing, {}))
    used = ast.parse(source_of(path, module)).body
    spare = [s for s in used if isinstance(s, ast.FunctionDef | ast.ClassDef) and s.name != name]
    used = [statement for statement in used if statement not in spare]
    names = {name}
    for statement in used:  # grows while we walk it
        for word in (node.id for node in ast.walk(statement) if isinstance(node, ast.Name)):
            used += [s for s in spare if s.name == word and s not in used]
            names.add(word)
    others = sorted(bytes_digest(source_of(other)) for other in imported_files(used, path))
    # One of ours that it calls may have been revised, and its defaults may name files.
    revised = [r for n in sorted(names) if (r := _revision(vars(module).get(n))) != 1]
    files = named_files(_arguments(thing))
    return digest(name, [ast.dump(node) for node in used], others, *revised, *files)


def named_files(values: Iterable[Any], base: Path = Path()) -> list[str]:
    """A value that names a file or folder, such as a checkpoint, stands for what that holds."""
    texts = [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]
    places = (top / os.path.expanduser(t) for t in texts if t.strip("./") for top in (base, Path()))  # noqa: PTH111
    found = dict.fromkeys(place.resolve() for place in places if os.path.exists(place))  # noqa: PTH110
    return [file_digest(path) if path.is_file() else _folder_digest(path) for path in found]


def _folder_digest(folder: Path) -> str:
    files = {path.relative_to(folder): path.stat() for path in folder.rglob("*") if path.is_file()}
    return digest(sorted((name, about.st_size, about.st_mtime_ns) for name, about in files.items()))


def _revision(thing: Any) -> int:
    return thing.__dict__.get("revision", 1) if inspect.isfunction(thing) else 1


def _arguments(thing: Any) -> list[Any]:
    if isinstance(thing, partial):
        return [*thing.args, *thing.keywords.values(), *_arguments(thing.func)]
    if not inspect.isfunction(thing):
        return []
    closed = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
    return [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values(), *closed]


def _home(thing: Any) -> ModuleType | None:
    """The user's module of a top-level function or class. A script's globals change as it runs."""
    if not inspect.isfunction(thing) and not inspect.isclass(thing):
        return None
    module = sys.modules.get(thing.__module__)
    is_there = getattr(module, thing.__qualname__, None) is thing
    is_imported = thing.__module__ != "__main__" and hasattr(module, "__file__")
    return module if is_there and is_imported and not _is_library(thing.__module__) else None


def _is_library(module_name: str) -> bool:
    top = module_name.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = file.startswith(sysconfig.get_path("purelib")) and top != "__main__"
    return top == "trompe" or top in sys.stdlib_module_names or installed


def _state(value: Any, seen: dict[int, Any]) -> Any:
    """Plain data that differs wherever two values could behave differently."""
    if isinstance(value, str | os.PathLike):
        return named_files([value]) or str(value)
    if isinstance(value, int | float | bytes | None):
        return value
    if id(value) in seen:
        return "again"
    seen[id(value)] = value  # held, so that no other value takes its id
    if isinstance(value, np.ndarray) or (
        hasattr(type(value), "detach") and hasattr(value, "shape")
    ):
        array = value if isinstance(value, np.ndarray) else value.detach().cpu().double().numpy()
        return array.shape, bytes_digest(array.tobytes())
    if isinstance(value, set | frozenset):
        return sorted(digest(_state(item, seen)) for item in value)
    if home := _home(value):
        return definition_hash(home, value.__name__)
    return [_state(part, seen) for part in _parts(value)]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        yield from value.items() if isinstance(value, Mapping) else value
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif inspect.isfunction(value):
        yield from (value.__qualname__, _arguments(value), vars(value))
        if not _is_library(value.__module__ or ""):
            yield from (value.__code__, [value.__globals__.get(n) for n in _names(value.__code__)])
    elif inspect.isclass(value):
        yield value.__qualname__
        if not _is_library(value.__module__):
            yield from (value.__bases__, [v for k, v in vars(value).items() if k[:4] != "_abc"])
    elif inspect.ismodule(value):
        yield value.__name__
        if not _is_library(value.__name__):
            yield {key: item for key, item in vars(value).items() if key[:2] != "__"}
    else:
        yield from (type(value), getattr(value, "__dict__", None) or _described(value))


def _described(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _names(code: CodeType) -> list[str]:
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return [*code.co_names, *inner]
