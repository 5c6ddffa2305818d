"""How a dataset lies on disk: its files, and the splits that their names stand for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trompe.errors import TrompeError
from trompe.storage.files import opened_bytes
from trompe.storage.limits import MAX_DATASET_FILES

UNSPLIT = "all"
_DEPTH = 6
_SKIPPED = {"__MACOSX", "__pycache__", "node_modules", "site-packages"}
_ROLE = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_]?(?:set|dev)?[-_]?\d*")


def role(name: str) -> str | None:
    """`trainval`, `train`, `val`, `test` or None: `valid` and `Val2017` play one role."""
    found = _ROLE.fullmatch(name.strip().lower())
    return found[1] if found else None


def split_in(words: Sequence[str]) -> str | None:
    """The last of a path's folders, or of a name's words, that names a split."""
    return next((word for word in reversed(words) if role(word)), None)


def role_in(folders: Sequence[str]) -> str | None:
    """The role that folders such as `valid/images` or `train_photos` play."""
    return role(split_in(re.split(r"[-_ ]", " ".join(folders))) or "")


class Tree:
    """The files under folders by lower-case extension, without hidden ones."""

    def __init__(self, *roots: Path) -> None:
        self.root = roots[0]
        self._files: dict[str, set[str]] = defaultdict(set)
        for count, file in enumerate(file for root in roots for file in _walk(str(root), ())):
            if count >= MAX_DATASET_FILES:
                raise TrompeError(f"{self.root} has over {MAX_DATASET_FILES:,} files, the limit")
            self._files["." + file.name.lower().rpartition(".")[2]].add(file.path)

    def files(self, *extensions: str) -> list[Path]:
        return [Path(name) for name in sorted(n for key in extensions for n in self._files[key])]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    real = os.path.realpath(folder)  # links are followed, but not in a circle
    if len(above) <= _DEPTH and real not in above and (not above or os.access(folder, os.R_OK)):
        for item in list(os.scandir(folder)):
            if not item.name.startswith(".") and item.name not in _SKIPPED:
                yield from _walk(item.path, (*above, real)) if item.is_dir() else [item]


def common_folder(folders: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(set(folders)))


def skim(path: Path) -> Iterator[str]:
    """A file's ASCII, a megabyte at a time: finders must see files that readers will refuse."""
    with opened_bytes(path) as stream:
        while chunk := stream.read(1 << 20):
            yield chunk.replace(b"\0", b"").decode("ascii", "ignore")
