"""One walk over a dataset's folder, shared by the formats that look for their files in it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from trompe.errors import TrompeError
from trompe.storage.files import opened_bytes
from trompe.storage.limits import MAX_DATASET_FILES

_DEPTH = 6
_SKIPPED = {"__MACOSX", "__pycache__", "node_modules", "site-packages"}


class Tree:
    """The files under a folder by lower-case extension, without hidden ones."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, list[str]] = defaultdict(list)
        for count, file in enumerate(_walk(str(root), ())):
            if count >= MAX_DATASET_FILES:
                raise TrompeError(f"{root} has more files than the limit of {MAX_DATASET_FILES:,}")
            self._files["." + file.name.lower().rpartition(".")[2]].append(file.path)

    def files(self, *extensions: str) -> list[Path]:
        return [Path(name) for name in sorted(n for key in extensions for n in self._files[key])]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    real = os.path.realpath(folder)
    if len(above) > _DEPTH or real in above:  # links are followed, but not in a circle
        return
    if above and not os.access(folder, os.R_OK):
        return
    with os.scandir(folder) as found:
        for item in found:
            if item.name.startswith(".") or item.name in _SKIPPED:
                continue
            if item.is_dir():
                yield from _walk(item.path, (*above, real))
            else:
                yield item


def common_folder(files: list[Path]) -> Path:
    return Path(os.path.commonpath({file.parent for file in files}))


def head(path: Path, size: int) -> bytes:
    """A file's first bytes, to tell annotations from the other files beside them."""
    with opened_bytes(path) as stream:
        return stream.read(size)
