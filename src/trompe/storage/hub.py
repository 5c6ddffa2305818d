"""Pretrained models from the hub or a folder: the cache first, and never remote code."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

from trompe.errors import TrompeError, explained, one_line


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)`, which asks the hub only for what is not on disk."""
    load = partial(loader.from_pretrained, name, trust_remote_code=False, **options)
    if Path(name).is_dir():
        with explained(f"cannot load the model in {name}"), _quiet(), _offline():
            return load(local_files_only=True)
    if Path(name).is_file():
        raise TrompeError(f"{name} is a file; name the folder that save_pretrained wrote")
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise TrompeError(f"no such folder: {name}")
    with explained(f"cannot load {name}"), _quiet(), _offline(), suppress(OSError, ValueError):
        return load(local_files_only=True)
    try:
        with _quiet(keep_progress=True):
            return load()
    except OSError as error:
        raise TrompeError(
            f"{name} is not cached and could not be loaded from huggingface.co; check the name, "
            f"or run once with a connection ({shorten(one_line(error), 130)})"
        ) from error
    except Exception as error:
        raise TrompeError(f"cannot load {name}: {one_line(error)}") from error


def save_pretrained(model: Any, dtype: Any, processor: Any, folder: Path) -> None:
    with _quiet():
        copy.deepcopy(model).to("cpu", dtype).save_pretrained(folder)
        processor.save_pretrained(folder)


@contextmanager
def _offline() -> Iterator[None]:
    """`local_files_only` does not reach a backbone that a model's settings name."""
    from unittest.mock import patch

    import huggingface_hub as hub

    def is_cached(_: Any, name: str, **__: Any) -> bool:
        """Otherwise transformers takes it for one of timm's, whose names have no owner."""
        found = isinstance(hub.try_to_load_from_cache(name, "config.json"), str)
        if not found and "/" in name:
            raise OSError(
                f"its backbone's settings are not cached; run hf download {name} config.json"
            )
        return found

    with (
        patch.object(hub.constants, "HF_HUB_OFFLINE", True),
        patch.object(hub.HfApi, "repo_exists", is_cached),
    ):
        yield


@contextmanager
def _quiet(keep_progress: bool = False) -> Iterator[None]:
    """For a while only: these settings belong to the program that uses us."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    hide_progress = logging.is_progress_bar_enabled() and not keep_progress
    logging.set_verbosity_error()
    if hide_progress:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hide_progress:
            logging.enable_progress_bar()
