"""Matching file names that agree at the end and may differ in their folders."""

import os
import unicodedata
from collections.abc import Callable, Sequence

from trompe.images import SUFFIXES

_SEVERAL = -1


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
