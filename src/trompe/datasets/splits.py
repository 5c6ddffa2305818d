"""Which split a name means: `valid`, `val2017` and `Validation` all play one role."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from trompe.errors import TrompeError, suggestion

UNSPLIT = "all"

_ROLE = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_]?(?:set|dev)?[-_]?\d*")


def role(name: str) -> str | None:
    """`trainval`, `train`, `val`, `test` or None."""
    found = _ROLE.fullmatch(name.strip().lower())
    return found[1] if found else None


def split_in(words: Sequence[str]) -> str | None:
    """The last of a path's folders, or of a name's words, that names a split."""
    return next((word for word in reversed(words) if role(word)), None)


def with_role(names: Collection[str], *roles: str) -> list[str]:
    return [name for wanted in roles for name in sorted(names) if role(name) == wanted]


def named_split(names: Collection[str], wanted: str, path: Path) -> str:
    matching = [name for name in names if name.casefold() == wanted.strip().casefold()]
    if not matching and not re.search(r"\d", wanted) and (wanted_role := role(wanted)):
        matching = with_role(names, wanted_role)
    if matching:
        return _only(matching, path)
    if set(names) == {UNSPLIT}:
        raise TrompeError(f'{path} has no splits, so no "{wanted}"; leave out --split')
    listed = suggestion("", sorted(names))  # the nearest spelling to `val` would be `trainval`
    raise TrompeError(f'no split "{wanted}" in {path}{listed}')


def training_split(names: Collection[str], path: Path) -> str | None:
    matching = with_role(names, "trainval") or with_role(names, "train")
    return _only(matching, path) if matching else None


def _only(matching: list[str], path: Path) -> str:
    if len(matching) > 1:
        raise TrompeError(
            f"{path} has both {matching[0]} and {matching[1]}; give one's file, or its --split"
        )
    return matching[0]
