"""One string names any plugin: `name,key=value`, or a user's `python:module:name,key=value`."""

import importlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from trompe.errors import TrompeError, explained, suggestion
from trompe.plugins.fingerprint import definition_hash, fingerprint, named_files
from trompe.plugins.sources import load_module
from trompe.plugins.traits import Traits
from trompe.storage.digests import digest
from trompe.storage.validation import tidy_keys, validated

CUSTOM = "python:"
PluginLike = str | Callable[..., Any]


@dataclass(frozen=True)
class Spec:
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Spec":
        # Only a comma before `key=` separates, so paths and label lists may hold commas.
        name, *pairs = re.split(r",\s*(?=[A-Za-z_][\w-]*\s*=)", text.strip())
        options = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            options[key.strip()] = _plain_value(value.strip())
        return cls(name.strip(), options)

    @property
    def is_custom(self) -> bool:
        return self.name.lower().startswith(CUSTOM)

    def with_options(self, **options: Any) -> "Spec":
        """Add the options that are set."""
        given = {key: value for key, value in options.items() if value is not None}
        return replace(self, options={**self.options, **given})

    def __str__(self) -> str:
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])


def _plain_value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


_SUPPLIED = ("pspm", "extra_loss", "on_step", "reached")  # by Trompe, so they are no options


@dataclass(frozen=True)
class Plugin:
    """A planner, perturber or defence with its options checked and bound."""

    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any]
    source_hash: str | None = None  # of a user's own code, and of the files that its options name

    def __call__(self, *args: Any, **supplied: Any) -> Any:
        """Call it, with those of the supplied keywords that it names."""
        wanted = {key: value for key, value in supplied.items() if self.accepts(key)}
        return self.function(*args, **{**self.options, **wanted})

    def accepts(self, keyword: str) -> bool:
        return keyword in inspect.signature(self.function).parameters

    @property
    def traits(self) -> Traits:
        return Traits.of(self.function)

    @property
    def option_names(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        settable = (p for p in parameters if p.kind is p.KEYWORD_ONLY or p.default is not p.empty)
        return [p.name for p in settable if p.name not in _SUPPLIED]

    @property
    def identity(self) -> tuple[str, dict[str, Any]]:
        """What its stored work is filed under. It has no path, so moving a file redoes nothing."""
        ours = self.name + f"@{self.traits.revision}" * (self.traits.revision > 1)
        return self.source_hash or ours, dict(self.options)

    def describe(self) -> dict[str, Any]:
        revised = {"revision": self.traits.revision} if self.traits.revision > 1 else {}
        source = {"source_hash": self.source_hash} if self.source_hash else revised
        return {"name": self.name, **self.options, **source}


def load_plugin(
    kind: str,
    given: PluginLike | Spec,
    table: Mapping[str, str],
    base: Path = Path(),
    **options: Any,
) -> Plugin:
    """Find it in `table` (name → `module:function`), in a user's file, or take it as it is."""
    if callable(given):
        named = given.func if isinstance(given, partial) else given
        spec = Spec(getattr(named, "__name__", type(named).__name__)).with_options(**options)
        function, source = given, fingerprint(given)
    else:
        spec = (Spec.parse(given) if isinstance(given, str) else given).with_options(**options)
        if not spec.is_custom:
            if (name := spec.name.lower().replace("_", "-")) not in table:
                raise TrompeError(f'no {kind} "{spec.name}"{suggestion(spec.name, table)}')
            function = imported(table[name])
            bound = checked_options(function, tidy_keys(dict(spec.options)), f"{kind} {name}")
            return Plugin(name, function, bound)
        function, source = load_custom(spec.name, base)
        if not callable(function):
            raise TrompeError(f"{spec.name} is not a function, so it cannot be a {kind}")
    bound = checked_options(function, spec.options, spec.name)
    files = named_files(bound.values(), base)
    return Plugin(spec.name, function, bound, digest(source, files) if files else source)


def load_custom(name: str, base: Path = Path()) -> tuple[Any, str]:
    """The object that `python:module:name` names, and a hash of its source."""
    module_name, _, attribute = name[len(CUSTOM) :].rpartition(":")
    if not module_name or not attribute:
        raise TrompeError(
            f'"{name}" is incomplete; write python:module:name or python:file.py:name'
        )
    with explained(f"cannot load {name}"):
        module = load_module(module_name, base)
    if not hasattr(module, attribute):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise TrompeError(f'no "{attribute}" in {module_name}{suggestion(attribute, public)}')
    return getattr(module, attribute), definition_hash(module, attribute)


def imported(path: str) -> Any:
    """`module:name`, imported only when used, which keeps torch out of the light commands."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def checked_options(
    function: Callable[..., Any], options: Mapping[str, Any], owner: str
) -> dict[str, Any]:
    """The options, if `function` takes them; ours are also checked against their annotations."""
    if not options:
        return {}
    parameters = inspect.signature(function).parameters
    ours = getattr(function, "__module__", "").startswith("trompe.")
    if not ours and any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return dict(options)
    known = {key: p for key, p in parameters.items() if not ours or p.kind is p.KEYWORD_ONLY}
    for key in options:
        if key not in known:
            raise TrompeError(f'{owner} has no option "{key}"{suggestion(key, known)}')
    if not ours:
        return dict(options)
    return {
        key: validated(known[key].annotation, value, f"{owner}, option {key}")
        for key, value in options.items()
    }
