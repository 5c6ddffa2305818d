"""Reading text and JSON within limits, and writing so that a kill never leaves half a file."""

import gzip
import io
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from trompe.errors import TrompeError, explained
from trompe.storage.limits import MAX_TEXT_BYTES

PathLike = str | os.PathLike[str]


def require_file(path: Path, limit: int | None = None) -> None:
    if path.is_dir():
        raise TrompeError(f"{path} is a folder, where a file is needed")
    if not path.exists():
        raise TrompeError(f"no such file: {path}")
    if limit is not None and path.stat().st_size > limit:
        raise TrompeError(f"{path} is larger than the limit of {limit >> 20:,} MB")


@contextmanager
def opened_bytes(path: Path) -> Iterator[BinaryIO]:
    """A file's content, unpacked if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with explained(f"cannot read {path}"), opener(path, "rb") as stream:
        yield stream


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytearray:
    require_file(path, limit)
    content = bytearray()
    with opened_bytes(path) as stream:
        while chunk := stream.read(1 << 20):
            content += chunk
            if len(content) > limit:
                raise TrompeError(f"it unpacks to more than the limit of {limit >> 20:,} MB")
    return content


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise TrompeError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_lines(
    path: Path, limit: int = MAX_TEXT_BYTES, comments: bool = True
) -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file that are neither blank nor a # comment."""
    for number, line in enumerate(io.StringIO(read_text(path, limit), newline=None), start=1):
        if (stripped := line.strip()) and not (comments and stripped.startswith("#")):
            yield number, stripped


def read_json(
    path: Path,
    limit: int = MAX_TEXT_BYTES,
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    content = read_bytes(path, limit)
    with explained(f"{path} is not valid JSON"):
        return json.loads(content, object_hook=object_hook)


def write_atomically(path: Path, content: bytes | str | Iterable[str]) -> None:
    """Write beside the path, then rename: readers see the old file or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("wb") as stream:
            for piece in [content] if isinstance(content, bytes | str) else content:
                stream.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_atomically(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def check_version(found: object, known: int, path: Path) -> None:
    """Stored formats carry a version, so that a newer file is refused and not misread."""
    if found not in range(1, known + 1):
        raise TrompeError(
            f"{path} has format version {found}, and this Trompe reads {known}; upgrade Trompe"
        )


def portable_path(name: str) -> Path:
    """A path from inside a file, which may have been written on Windows."""
    return Path(name.strip().replace("\\", "/"))


@contextmanager
def exclusive(lock: Path, what: str) -> Iterator[None]:
    """Keep a second process out. The system lets go of the lock when this one dies."""
    from filelock import FileLock, Timeout

    new = [folder for folder in lock.absolute().parents if not folder.exists()]
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise TrompeError(
            f"another process is working on {what}; wait for it, or write to another place"
        ) from None
    try:
        with held:
            yield
    finally:
        if new and not {path.name for path in lock.parent.iterdir()} - {lock.name}:
            with suppress(OSError):  # nothing was written, so nothing stays
                lock.unlink(missing_ok=True)
                for folder in new:
                    folder.rmdir()
