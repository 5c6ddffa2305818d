"""Our stored array formats: NumPy's .npz with a JSON header, and never a pickle."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trompe.errors import TrompeError, explained
from trompe.storage.files import PathLike, check_version, require_file, write_atomically
from trompe.storage.limits import MAX_ANNOTATION_BYTES, MAX_TEXT_BYTES

Arrays = dict[str, NDArray[Any]]
_HEADER = "header.json"


@dataclass(frozen=True)
class Format:
    """One kind of file. `command` is what makes one, for the reader of an error."""

    kind: str
    version: int
    command: str

    def check_writable(self, path: PathLike) -> None:
        """Only a file of this kind may be replaced. Call this before long work, too."""
        path = Path(path)
        if path.exists():
            require_file(path)
            if path.stat().st_size and _read_header(path).get("kind") != self.kind:
                raise TrompeError(f"{path} exists and is not a {self.kind}; write to another place")

    def save(self, path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """The same content always gives the same bytes."""
        self.check_writable(path)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            with archive.open(_HEADER, "w") as member:
                whole = {"kind": self.kind, "version": self.version, **header}
                member.write(json.dumps(whole).encode())
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        write_atomically(Path(path), buffer.getvalue())

    @contextmanager
    def open(self, path: PathLike) -> Iterator[tuple[dict[str, Any], Arrays]]:
        """The header and the arrays. Whatever fails inside the block is reported as damage."""
        path = Path(path)
        require_file(path)
        header = _read_header(path)
        if header.get("kind") != self.kind:
            found = f"a {header['kind']}, not" if "kind" in header else "cut short, or is not"
            raise TrompeError(f"{path} is {found} a {self.kind}; make one with {self.command}")
        check_version(header.get("version"), self.version, path)
        with explained(f"{path} is damaged, so make it again with {self.command}"):
            yield header, _read_arrays(path)


def require_shape(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """The array, if it has this shape (-1 for any length) and no infinity or NaN."""
    fits = array.ndim == len(shape) and all(
        wanted in (-1, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    if not fits:
        raise TrompeError(f"an array has shape {array.shape}, where {shape} is needed")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise TrompeError("an array holds numbers that are not finite")
    return array


def _read_header(path: Path) -> dict[str, Any]:
    """Empty for a file that is not one of ours."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive, archive.open(_HEADER) as member:
                return dict(json.loads(member.read(MAX_TEXT_BYTES)))
        except Exception:  # zipfile, zlib and json each have errors of their own
            return {}


def _read_arrays(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_ANNOTATION_BYTES:
            raise TrompeError(f"it unpacks to more than {MAX_ANNOTATION_BYTES >> 20:,} MB")
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name != _HEADER
        }
