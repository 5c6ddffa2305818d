"""Self-contained HTML pages."""

import base64
import os
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trompe.errors import TrompeError
from trompe.storage.files import write_atomically
from trompe.storage.privacy import without_folders
from trompe.values.images import Image, encode_jpeg

_MARK = b'<meta name="generator" content="Trompe">'


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def photograph(image: Image) -> str:
    return data_uri(encode_jpeg(image, 85), "image/jpeg")


def _shareable(value: Any) -> Any:
    is_text = type(value) is str and not value.startswith("data:image/")
    return without_folders(value) if is_text else value


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("trompe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shareable,
    )


def require_replaceable(path: Path) -> None:
    """Raise before the work, and not after it, if its page could not be written."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise TrompeError(f"{folder} is not a folder that can be written to")
    if path.exists():
        with path.open("rb") as stream:
            if _MARK not in stream.read(512):
                raise TrompeError(f"{path} exists and is not Trompe's; write to another place")


def write_page(path: Path, template: str, **values: Any) -> Path:
    require_replaceable(path)
    write_atomically(path, _templates().get_template(template).render(**values))
    return path
