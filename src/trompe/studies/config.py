"""A study's TOML file."""

import os
import tomllib
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from trompe.errors import TrompeError, explained, suggestion
from trompe.storage.files import read_text
from trompe.storage.validation import tidy_key, validated
from trompe.values.request import DEFAULT_RETRIES, Budget, Request, parse_eps, request_from_dict


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _budgets(value: Any) -> Any:
    return list(dict.fromkeys(map(parse_eps, _listed(value))))


Names = Annotated[list[str], BeforeValidator(_listed)]
Budgets = Annotated[list[Budget], BeforeValidator(_budgets), Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    takes_options: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = {tidy_key(key): value for key, value in table.items()}
        for key in table.keys() - cls.model_fields.keys():
            hint = suggestion(key, cls.model_fields)
            misspelt = any(
                f'"{name}"' in hint and name not in table for name in ("planner", "perturber")
            )
            if not cls.takes_options or misspelt:
                raise ValueError(f'unknown key "{key}"{hint}')
        return table


class RequestTable(_Table):
    name: str | None = None
    target: Any = None
    object: Any = None
    count: Any = None
    hide: Any = None
    untargeted: Any = None

    @property
    def request(self) -> Request:
        return request_from_dict(self.model_dump(exclude={"name"}), "requests")

    @property
    def title(self) -> str:
        return self.name or str(self.request)


class MethodTable(_Table):
    """Any other key is an option of the planner or the perturber."""

    takes_options = True
    name: str | None = None
    planner: str | None = None
    perturber: str
    eps: Budgets | None = None
    pspm: str | None = None
    any_pspm: bool = False
    retries: int = Field(DEFAULT_RETRIES, ge=0)
    evade: str | None = None
    queries: int = Field(0, ge=0)


class PublishedTable(_Table):
    """Someone else's fooling rate, in percent, to stand beside one of the study's."""

    source: str
    method: str
    eps: Annotated[Budget, BeforeValidator(parse_eps)]
    fooled: float = Field(ge=0, le=100)
    request: str | None = None


class StudyFile(_Table):
    title: str | None = None
    images: str | None = None
    part: str | None = None
    annotations: str | None = None
    split: str | None = None
    objects: tuple[int, int] | None = None
    cases: Annotated[int, Field(ge=1, le=1_000_000)] | str
    seed: int = 0
    surrogates: Names = []
    victims: Names = []
    eps: Budgets = [10]
    context: str | None = None
    defender_context: str | None = None
    eta: float = Field(0, ge=0)
    defences: Names = ["clique"]
    batch: int | None = Field(None, ge=1)
    requests: Annotated[list[RequestTable], BeforeValidator(_listed)] = []
    published: Annotated[list[PublishedTable], BeforeValidator(_listed)] = []
    methods: Annotated[list[MethodTable], BeforeValidator(_listed), Field(min_length=1)]

    @model_validator(mode="after")
    def _can_draw_cases(self) -> "StudyFile":
        if isinstance(self.cases, int) and not (self.images and self.requests):
            raise ValueError("drawing cases takes `images` and at least one [[requests]] table")
        if self.objects and not 0 <= self.objects[0] <= self.objects[1]:
            raise ValueError("`objects` is the least and the most objects, such as [2, 6]")
        titles = [table.title for table in self.requests]
        if len(set(titles)) < len(titles):
            raise ValueError("two [[requests]] are the same")
        return self


def read_study(path: Path) -> StudyFile:
    text = read_text(path)
    with explained(f"{path} is not valid TOML"):
        table = tomllib.loads(text)
    return checked_study(table, str(path))


def checked_study(table: Any, where: str) -> StudyFile:
    study = validated(StudyFile, table, where)
    if isinstance(study.cases, str) and study.cases.strip().lstrip("-").isdigit():
        raise TrompeError(
            f"{where}: cases must be a number from 1 to 1,000,000, without quotes, or a file"
        )
    return study


def with_names(given: Any, objects: dict[str, Any]) -> Any:
    """A study's dict as its file would be. What has no such form goes into `objects` by a name."""
    if isinstance(given, Mapping):
        return {key: with_names(value, objects) for key, value in given.items()}
    if isinstance(given, Request):
        return given.to_dict()
    if isinstance(given, list | tuple):
        return [with_names(value, objects) for value in given]
    if isinstance(given, str | int | float | None):
        return given
    if isinstance(given, os.PathLike) or hasattr(given, "dtype"):
        return os.fspath(given) if isinstance(given, os.PathLike) else given.tolist()
    plain = getattr(given, "name", None) or getattr(given, "__name__", type(given).__name__)
    names = chain([plain], (f"{plain} ({number})" for number in count(2)))
    return next(name for name in names if objects.setdefault(name, given) is given)
