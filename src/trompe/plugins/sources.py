"""Users' modules: loading them as they are on disk, and knowing which source is really running."""

import ast
import importlib
import inspect
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from trompe.storage.digests import digest
from trompe.storage.files import require_file

# Each module's source when we first met it. Reloading gives a module a new spec.
_FIRST_SEEN: dict[str, tuple[Any, bytes]] = {}


def load_module(name: str, base: Path) -> ModuleType:
    """A file or a module. If it, or a module of the user's under it, was edited, it runs afresh."""
    if not name.lower().endswith(".py"):
        _make_importable(base.resolve())
        if file := getattr(sys.modules.get(name), "__file__", None):
            _forget_if_edited(Path(file))
        return importlib.import_module(name)
    path = (base / Path(name).expanduser()).resolve()
    require_file(path)
    _make_importable(path.parent)
    _forget_if_edited(path)
    if (name := f"_trompe_user_{digest(str(path))}") not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__, source = str(path), path.read_bytes()
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _FIRST_SEEN[name] = module, source
    return sys.modules[name]


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _forget_if_edited(path: Path) -> None:
    if path.suffix != ".py":
        return
    files = {path, *imported_files(ast.parse(path.read_bytes(), path).body, path)}
    loaded = {module: file for file in files for module in _modules_of(file)}
    if any(source_of(file, module) != file.read_bytes() for module, file in loaded.items()):
        for module in loaded:
            del sys.modules[module.__name__]
            if cached := getattr(module, "__cached__", None):  # it misses edits within a second
                Path(cached).unlink(missing_ok=True)


def _modules_of(path: Path) -> list[ModuleType]:
    files = ((m, getattr(m, "__dict__", {}).get("__file__")) for m in list(sys.modules.values()))
    found = [m for m, file in files if str(file).endswith(path.name) and Path(str(file)) == path]
    return [module for module in found if module.__name__ not in ("__main__", "__mp_main__")]


def source_of(path: Path, module: Any = None) -> bytes:
    """What is running: the file as it was imported, or a text that no file has if that is lost."""
    if (module := module or next(iter(_modules_of(path)), None)) is None:
        return path.read_bytes()
    version, key = module.__spec__ or module, module.__name__
    if key not in _FIRST_SEEN or _FIRST_SEEN[key][0] is not version:
        source = path.read_bytes()
        lost = b"" if _runs(module, source) else f"\n'{secrets.token_hex()}'".encode()
        _FIRST_SEEN[key] = version, source + lost
    return _FIRST_SEEN[key][1]


def _runs(module: ModuleType, source: bytes) -> bool:
    """Whether the module's functions and constants are those of this source."""
    whole = compile(source, str(module.__file__), "exec", dont_inherit=True)
    compiled, values = set(_codes(whole)), list(vars(module).values())
    values += [member for v in values if inspect.isclass(v) for member in vars(v).values()]
    own = [v for v in values if inspect.isfunction(v) and v.__code__.co_filename == module.__file__]
    constants = {
        target.id: statement.value.value
        for statement in ast.parse(source).body
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
        for target in statement.targets
        if isinstance(target, ast.Name) and statement.value.value is not None
    }
    return all(function.__code__ in compiled for function in own) and all(
        repr(vars(module).get(name)) == repr(value) for name, value in constants.items()
    )


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (found for c in code.co_consts if isinstance(c, CodeType) for found in _codes(c))


def imported_files(statements: Sequence[ast.stmt], path: Path) -> set[Path]:
    """The user's files that these statements of `path` import, and those that they do."""
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    outside = [Path(p).absolute() for p in sys.path if not str(p).startswith(libraries)]
    found, pending = {path}, [(path, statements)]
    for file, body in pending:  # grows while we walk it
        package = [folder for folder in file.parents if (folder / "__init__.py").is_file()][-1:]
        for level, dotted in _imports(body):
            own = [folder.parent for folder in package if dotted[:1] == [folder.name]]
            for root in [file.parents[level - 1]] if level else [file.parent, *own, *outside]:
                stems = (root.joinpath(*dotted[:end]) for end in range(not level, len(dotted) + 1))
                for other in (p for s in stems for p in (Path(f"{s}.py"), s / "__init__.py")):
                    if other not in found and dotted[:1] != ["trompe"] and other.is_file():
                        found.add(other)
                        pending.append((other, ast.parse(other.read_bytes(), other).body))
    return found - {path}


def _imports(statements: Sequence[ast.stmt]) -> Iterator[tuple[int, list[str]]]:
    """Each import's number of leading dots, and its dotted name."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                dotted = f"{getattr(node, 'module', None) or ''}.{alias.name}"
                yield getattr(node, "level", 0), list(filter(None, dotted.split(".")))
