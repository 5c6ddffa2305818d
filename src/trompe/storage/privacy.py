"""Keeping the folders of this machine, and so users' names, out of what people share."""

import re
from collections import Counter
from collections.abc import Iterable

# From the root, the home or a parent, through each folder, whose name may hold spaces.
_FOLDERS = re.compile(
    r"""(?<![^\s:=,("']) (?!//) (?:[A-Za-z]:|~|\.\.|\\)? [/\\]
    (?: (?!\s) (?:[^/\\\n:;"<>|,] | ,(?!\s|\w+=))+ (?<!\s) (?<!\s\.\.) [/\\] )+""",
    re.VERBOSE,
)
_IN_A_NAME = re.compile(r"(?<=[:=])(?:[A-Za-z]:(?=[/\\]))?(?:[^:,=]|,(?!\s*[\w-]+\s*=))*[/\\]")


def without_folders(text: str) -> str:
    """Each path that leaves the working folder becomes the bare name of its file."""
    return _FOLDERS.sub("", text)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Names that hold paths, without their folders. Those that become alike keep as few of them as
    tell them apart, but never one near enough to the root to be a user's; else they are numbered.
    """
    short = {name: _shortened(name, 0) for name in names}
    for name, plain in list(short.items()):
        if len(alike := [other for other in short if _shortened(other, 0) == plain]) > 1:
            depths = (
                d for d in range(1, 9) if len({_shortened(a, d) for a in alike}) == len(alike)
            )
            depth = next(depths, None)
            short[name] = _shortened(name, depth) if depth else f"{plain} ({alike.index(name) + 1})"
    return short


def readable_names(names: Iterable[str]) -> dict[str, str]:
    """For tables: a detector's option `name`, or else its file or model, and its other options.
    Those that would be alike keep their `short_names`.
    """
    short = short_names(names)
    plain = {name: _readable(name, one) for name, one in short.items()}
    counts = Counter(plain.values())
    return {name: one if counts[one] == 1 else short[name] for name, one in plain.items()}


def _readable(name: str, short: str) -> str:
    if own := re.search(r",\s*name\s*=([^,]+)", name):
        return own[1].strip()
    source, *options = re.split(r",\s*(?=[\w-]+\s*=)", short)
    if not re.match(r"\w+:\S", source):
        return short
    model = re.sub(r"\.(onnx|pt)$", "", re.split(r"[:/]", source)[-1], flags=re.IGNORECASE)
    extras = ", ".join(re.sub(r"^preprocess=python:.*:", "", option) for option in options)
    return f"{model} ({extras})" if extras else model


def _shortened(name: str, depth: int) -> str:
    def ending(found: re.Match[str]) -> str:
        steps = re.split(r"[/\\]+", found[0])[:-1]
        is_outside = bool(_FOLDERS.match(found[0] + "./"))
        if not is_outside and name.startswith("hf:") and found.start() == 3:
            return found[0]  # a model's name on the hub
        steps = [step for step in steps if step != ".."][is_outside * (2 + (steps[0] != "..")) :]
        return "".join(f"{step}/" for step in steps[max(len(steps) - depth, 0) :])

    is_spec = re.match(r"[\w+-]+(:\S|,\s*[\w-]+=)", name)  # and not a title, such as "ε = 8/255"
    return _IN_A_NAME.sub(ending, name) if is_spec else name
