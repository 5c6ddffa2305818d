"""Pairing a dataset's image names with the photographs on this machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

from trompe.datasets.layout import role, role_in
from trompe.errors import TrompeError
from trompe.storage.files import PathLike
from trompe.values.images import SUFFIXES, is_image_name

Folders = tuple[Path, ...]
IMAGE_FOLDERS = ("JPEGImages", "images", "Images", "image", "imgs", "img")
_ANNOTATION_FOLDER = re.compile(r"(ann(o[a-z]*)?|label|xml)s?([-_ ].*)?", re.IGNORECASE)
_MASKS = re.compile(r"seg|mask|panoptic|stuff", re.IGNORECASE)


def bare(file_name: str) -> str:
    """A name without its image extension. Other dots stay: `a_jpg.rf.35a3` has no extension."""
    stem, dot, extension = file_name.rpartition(".")
    return stem if dot + extension.lower() in SUFFIXES else file_name


def name_key(file_name: str) -> str:
    """Forgives the extension, the case, and how macOS stores accents."""
    return unicodedata.normalize("NFC", bare(file_name)).casefold()


def _likeness(first: str, second: str) -> tuple[bool, bool]:
    return first.lower() == second.lower(), bare(first) == bare(second)


def _steps(name: PathLike) -> list[str]:
    """The file, then its folders from the innermost outwards."""
    *folders, file_name = os.fspath(name).replace("\\", "/").split("/")
    return [file_name, *(step for step in folders[::-1] if step.strip("."))]


class NameIndex:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = [_steps(name) for name in names]
        self._folders = {step for steps in self._names for step in enumerate(steps[1:])}
        self._alike = defaultdict(list)
        for position, steps in enumerate(self._names):
            self._alike[name_key(steps[0])].append(position)

    def matches(self, path: PathLike) -> list[int]:
        """The names whose endings agree best with a path."""
        (file_name, *folders), ranks = _steps(path), {}
        for position in self._alike.get(name_key(file_name), ()):
            own_name, *own = self._names[position]
            shared = len(list(takewhile(bool, map(eq, own, folders))))
            # cam2/1.jpg is not cam1/1.jpg where cam2 is also one of the dataset's folders.
            if shared in (len(own), len(folders)) or (shared, folders[shared]) not in self._folders:
                ranks[position] = _likeness(own_name, file_name), shared, shared == len(own)
        best = max(ranks.values(), default=None)
        return [position for position, rank in ranks.items() if rank == best]


class Listings:
    """Lists each folder once, so that looking for 100,000 photographs is cheap."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str], dict[str, list[str]]] = {}

    def candidates(self, folders: Folders, name: str) -> Iterator[Path]:
        """Tries the name as written, then without the folders of the machine that wrote it."""
        *steps, file_name = name.split("/")
        for inner in ("/".join(steps[start:]) for start in range(len(steps) + 1)):
            for folder in folders:
                if alike := self._listed(folder, inner).get(name_key(file_name)):
                    best = max(alike, key=lambda other: _likeness(other, file_name))
                    if len(alike) == 1 or best.lower() == file_name.lower():
                        yield folder.joinpath(inner, best)

    def find(self, folders: Folders, name: str) -> Path | None:
        return next(self.candidates(folders, name), None)

    def _listed(self, folder: Path, inner: str) -> dict[str, list[str]]:
        if (folder, inner) not in self._known:
            self._known[folder, inner] = defaultdict(list)
            for name in filter(is_image_name, next(os.walk(folder / inner), ("", [], []))[2]):
                self._known[folder, inner][name_key(name)].append(name)
        return self._known[folder, inner]


def owner(folder: Path) -> Path:
    """`Annotations` and its like are a part of the dataset above them."""
    return folder.parent if _ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def folders_for(home: Path, given: Path, split: str, names: Sequence[str]) -> Folders:
    """For annotations in `home`: the usual places, or else any folder near by that has them."""
    listings, sample = Listings(), names[:: len(names) // 200 + 1]
    above = home.parents[: 2 if role(home.name) else 1]  # as for boxes/train and photos/train
    tops = dict.fromkeys([owner(home), *(at for at in above if at.is_relative_to(given))])

    def within(*folders: Path) -> Folders:
        """The split's own folders come first, as two splits may both have a 1.jpg."""
        own = [folder / inner for inner in (split, f"{split}/images") for folder in folders]
        return tuple(filter(Path.is_dir, dict.fromkeys([*own, *folders])))

    beside = [base / name for base in (home, home.parent) for name in IMAGE_FOLDERS]
    usual = within(home, *beside, home / "data", *tops, home.parent / split)
    if any(listings.find(usual, name) for name in sample):
        return usual
    near = sorted(at for top in tops for at in top.glob("[!.]*/") if not _MASKS.search(at.name))
    ours = role(split) or "trainval test"  # `train` is a part of `trainval`
    others = [within(folder) for folder in near if (role_in([folder.name]) or "") in ours]
    holders = {name: [each for each in others if listings.find(each, name)] for name in sample}
    if name := next((name for name in sample if len(holders[name]) > 1), None):
        both = " and ".join(str(each[-1]) for each in holders[name][:2])
        raise TrompeError(f'both {both} have {name}; rename the annotated folder "images"')
    return (*(at for each in others if [each] in holders.values() for at in each), *usual)


def are_namesakes(own: Path | None, other: Path) -> bool:
    """Many datasets number each split from 1: valid/1.jpg is then not train/1.jpg."""
    if not own or not other.is_file() or own.stat().st_size == other.stat().st_size:
        return False
    ours, theirs = (role_in(path.absolute().parts[-3:-1]) for path in (own, other))
    return own.parent.samefile(other.parent) or bool(ours and theirs and ours != theirs)
