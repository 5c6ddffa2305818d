"""Pairing a dataset's image names with the photographs on this machine."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from trompe.datasets.splits import split_in
from trompe.values.images import SUFFIXES, is_image_name

_SEVERAL = -1
Folders = tuple[Path, ...]


def bare(file_name: str) -> str:
    """A name without its image extension. Other dots stay: `a_jpg.rf.35a3` has no extension."""
    stem, dot, extension = file_name.rpartition(".")
    return stem if dot + extension.lower() in SUFFIXES else file_name


def exact_key(file_name: str) -> str:
    """Forgives only the extension's case, and how macOS stores accents."""
    stem = bare(file_name)
    return unicodedata.normalize("NFC", stem + file_name[len(stem) :].lower())


def loose_key(file_name: str) -> str:
    return unicodedata.normalize("NFC", bare(file_name)).casefold()


class NameIndex:
    """Finds the one name whose ending agrees for longest with a path."""

    def __init__(self, names: Sequence[str], key: Callable[[str], str]) -> None:
        self._key = key
        self._whole: dict[tuple[str, ...], int] = {}
        self._endings: dict[tuple[str, ...], int] = {}
        self._folders: set[tuple[int, str]] = set()
        self._names = [self._steps(name) for name in names]
        for position, steps in enumerate(self._names):
            self._whole[steps] = _SEVERAL if steps in self._whole else position
            self._folders.update(enumerate(steps[1:], start=1))
            for length in range(1, len(steps) + 1):
                ending = steps[:length]
                self._endings[ending] = _SEVERAL if ending in self._endings else position

    def _steps(self, name: str | os.PathLike[str]) -> tuple[str, ...]:
        """The file, then its folders from the innermost outwards."""
        *folders, file_name = os.fspath(name).replace("\\", "/").split("/")
        return self._key(file_name), *(step for step in folders[::-1] if step.strip("."))

    def find(self, path: str | os.PathLike[str]) -> int | None:
        steps = self._steps(path)
        length = 0
        while length < len(steps) and steps[: length + 1] in self._endings:
            length += 1
        position = self._whole.get(steps[:length], self._endings.get(steps[:length], _SEVERAL))
        if position == _SEVERAL:
            return None
        # cam2/1.jpg is not cam1/1.jpg where cam2 is also one of the dataset's folders.
        diverges = length < min(len(steps), len(self._names[position]))
        return None if diverges and (length, steps[length]) in self._folders else position


def existing(*folders: Path) -> Folders:
    return tuple(dict.fromkeys(folder for folder in folders if folder.is_dir()))


class Listings:
    """Lists each folder once, so that looking for 100,000 photographs is cheap."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str], dict[str, list[str]]] = {}

    def find(self, folder: Path, name: str) -> Path | None:
        """The image `folder/name`, or else the only one there that differs in case or extension."""
        inner, _, file_name = name.rpartition("/")
        if (folder, inner) not in self._known:
            self._known[folder, inner] = _images_by_key(folder / inner)
        alike = self._known[folder, inner].get(loose_key(file_name), [])
        if len(alike) > 1:
            alike = [other for other in alike if other == file_name] or [
                other for other in alike if exact_key(other) == exact_key(file_name)
            ]
        return folder.joinpath(inner, alike[0]) if len(alike) == 1 else None

    def candidates(self, folders: Folders, name: str) -> Iterator[Path]:
        """Tries the name as written, then without the folders of the machine that wrote it."""
        steps = name.split("/")
        for start in range(len(steps)):
            for folder in folders:
                if found := self.find(folder, "/".join(steps[start:])):
                    yield found


def _images_by_key(folder: Path) -> dict[str, list[str]]:
    try:
        names = os.listdir(folder)  # noqa: PTH208  (a Path for each name is ten times as slow)
    except (OSError, ValueError):
        return {}
    by_key = defaultdict(list)
    for name in filter(is_image_name, names):
        by_key[loose_key(name)].append(name)
    return by_key


class Photographs:
    def __init__(self, names: Sequence[str], folders: Sequence[Folders]) -> None:
        self.names, self.folders = names, folders
        self._listings = Listings()

    @cached_property
    def _exact(self) -> NameIndex:
        return NameIndex(self.names, exact_key)

    @cached_property
    def _loose(self) -> NameIndex:
        return NameIndex(self.names, loose_key)

    @cached_property
    def _repeated(self) -> dict[Path, int]:
        """Joined splits may repeat a name; only the photograph's own place tells those apart."""
        counts = Counter(self.names)
        paths = {at: self.path_of(at) for at, name in enumerate(self.names) if counts[name] > 1}
        owners = Counter(paths.values())
        return {path.resolve(): at for at, path in paths.items() if path and owners[path] == 1}

    def _named(self, path: Path) -> int | None:
        position = self._exact.find(path)
        return self._loose.find(path) if position is None else position

    def path_of(self, position: int) -> Path | None:
        name = self.names[position]
        for path in self._listings.candidates(self.folders[position], name):
            if path.as_posix().endswith("/" + name.lstrip("/")) or self._named(path) == position:
                return path
        return None

    def position_of(self, path: Path) -> int | None:
        position = self._named(path.absolute())
        if position is None:
            return self._repeated.get(path.resolve())
        own = self.path_of(position)
        return None if own and _are_namesakes(own, path) else position


def _are_namesakes(own: Path, other: Path) -> bool:
    """Many datasets number each split from 1: valid/1.jpg is then not train/1.jpg."""
    if not other.is_file() or own.stat().st_size == other.stat().st_size:
        return False
    ours, theirs = (split_in(path.absolute().parts[-3:-1]) for path in (own, other))
    return own.parent.samefile(other.parent) or bool(ours and theirs and ours != theirs)
