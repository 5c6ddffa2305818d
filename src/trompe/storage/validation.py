"""Checking users' plain data against our types, with errors of one line."""

import re
from functools import cache, lru_cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trompe.errors import TrompeError

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def validated(kind: type[T], value: Any, where: str) -> T:
    try:
        result: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(step) for step in first["loc"])
        message = first["msg"].removeprefix("Value error, ")
        raise TrompeError(f"{where}: {place}{': ' if place else ''}{message}") from None
    except TrompeError as error:
        raise TrompeError(f"{where}: {error}") from None
    return result


def as_flag(value: Any) -> bool:
    """Tools write 0 and 1, "0" and "1", false and true, or `Unspecified`."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


@lru_cache(maxsize=1024)
def tidy_key(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def tidy_keys(value: Any) -> Any:
    """Typed keys vary in case and spacing; values are left alone."""
    if isinstance(value, dict):
        return {tidy_key(str(key)): tidy_keys(item) for key, item in value.items()}
    return [tidy_keys(item) for item in value] if isinstance(value, list) else value
