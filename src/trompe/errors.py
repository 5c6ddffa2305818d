"""The one exception that users are meant to read, and help in wording it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TrompeError(Exception):
    """Bad input. The message is one line that says what is wrong and what to do."""


class Unattackable(TrompeError):
    """A sound request that this image gives nothing to work on, as when nothing is detected."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The tail of a message about an unknown word: the nearest choice, or a few of them."""
    by_fold = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(word.casefold(), by_fold, n=1):
        return f'; did you mean "{by_fold[close[0]]}"?'
    shown = list(by_fold.values())
    if not shown:
        return ""
    return f"; choose from {', '.join(shown[:12])}{', ...' if len(shown) > 12 else ''}"


def one_line(error: BaseException) -> str:
    """Any exception as a single line."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = " ".join(str(error).split())
    return text if isinstance(error, TrompeError) else f"{type(error).__name__}: {text[:300]}"


@contextmanager
def explained(prefix: str) -> Iterator[None]:
    """Turn whatever a parser, a library or a user's code raises into `prefix: cause`."""
    try:
        yield
    except Exception as error:
        raise TrompeError(f"{prefix}: {one_line(error)}") from error


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TrompeError(
            f'{what} needs {error.name}: in Trompe\'s folder, run pip install ".[{extra}]"'
        ) from error
