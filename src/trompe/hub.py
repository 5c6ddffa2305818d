"""Pretrained models from the hub or a folder: the cache first, and never remote code."""

from pathlib import Path
from typing import Any

from trompe.errors import TrompeError, explained, one_line


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)`, which asks the hub only for what is not on disk."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    options["trust_remote_code"] = False
    if Path(name).exists():
        with explained(f"cannot load the model in {name}"):
            return loader.from_pretrained(name, local_files_only=True, **options)
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise TrompeError(f"no such folder: {name}")
    try:
        logging.disable_progress_bar()
        return loader.from_pretrained(name, local_files_only=True, **options)
    except (OSError, ValueError):
        logging.enable_progress_bar()
    try:
        return loader.from_pretrained(name, **options)
    except Exception as error:
        raise TrompeError(
            f"{name} is not cached and could not be loaded from huggingface.co; check the name, "
            f"or run once with a connection ({one_line(error)[:160]})"
        ) from error
