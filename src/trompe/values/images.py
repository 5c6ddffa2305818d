"""Pictures in and out. Inside Trompe an image is 8-bit RGB, [H,W,3], as it is displayed."""

import hashlib
import io
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags
from PIL.Image import open as open_picture  # bound early: Ultralytics replaces PIL.Image.open

from trompe.errors import TrompeError, explained
from trompe.storage.files import PathLike, require_file, write_atomically
from trompe.storage.limits import MAX_IMAGE_BYTES, MAX_PIXELS

Image = NDArray[np.uint8]


@runtime_checkable
class TensorLike(Protocol):
    """A torch tensor, told without importing torch."""

    def detach(self) -> Any: ...


ImageLike = PathLike | Image | PIL.Image.Image | TensorLike

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".webp", ".tif", ".tiff", ".bmp")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP")
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
_TURNS = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    require_file(path, MAX_IMAGE_BYTES)
    too_large = TrompeError(f"it has more pixels than the limit of {MAX_PIXELS:,}")
    with explained(f"cannot read {path}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of size, which we check, and of damaged metadata
        try:
            # Given a name, Pillow maps the file, which scrambles a rotated grey TIFF.
            with path.open("rb") as stream, open_picture(stream, formats=_FORMATS) as picture:
                if picture.width * picture.height > MAX_PIXELS:
                    raise too_large
                yield picture
        except PIL.Image.DecompressionBombError:
            raise too_large from None
        except PIL.UnidentifiedImageError:
            raise TrompeError("it is not a JPEG, PNG, WebP, TIFF or BMP image") from None


def load_image(source: ImageLike) -> Image:
    """A file, a Pillow image, an array or a tensor, as upright 8-bit RGB."""
    if isinstance(source, TensorLike):
        source = _from_tensor(source.detach().cpu())
    if isinstance(source, np.ndarray):
        channels = source.shape[2] if source.ndim == 3 else 0
        if (
            source.dtype != np.uint8
            or not source.size
            or (source.ndim != 2 and channels not in (3, 4))
        ):
            raise TrompeError(
                f"an image array must be uint8 [H,W,3], not {source.dtype} {source.shape}"
            )
        return source if channels == 3 else _displayed(PIL.Image.fromarray(source))
    if isinstance(source, PIL.Image.Image):
        return _displayed(source)
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise TrompeError(f"an image is a path, a Pillow image, an array or a tensor, not {kind}")
    with _opened(Path(source)) as picture:
        return _displayed(picture)


def readable_images(paths: Iterable[Path]) -> Iterator[Image]:
    """Those that open. The others are passed over in silence."""
    for path in paths:
        with suppress(TrompeError):
            yield load_image(path)


def is_batch(given: object) -> bool:
    """A list of images, or an array or a tensor of them."""
    return isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4


def _from_tensor(tensor: Any) -> Image:
    tensor = tensor.squeeze(0) if tensor.ndim == 4 else tensor
    if tensor.ndim != 3 or len(tensor) not in (1, 3, 4):
        raise TrompeError(f"an image tensor must be one [3,H,W], not {list(tensor.shape)}")
    if tensor.is_floating_point():
        tensor = (tensor.float() * 255).round()
        if not tensor.equal(tensor.clamp(0, 255)):
            raise TrompeError("an image tensor of floats must be from 0 to 1, and not normalised")
        tensor = tensor.byte()
    pixels: Image = tensor.permute(1, 2, 0).squeeze(2).contiguous().numpy()
    return pixels


def _orientation(read_exif: Callable[[], PIL.Image.Exif]) -> int:
    try:
        return int(read_exif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a picture with damaged metadata as it is stored
        return 1


def _displayed(picture: PIL.Image.Image) -> Image:
    picture.load()  # which turns a TIFF upright
    # Not ImageOps.exif_transpose, which rewrites the metadata and fails on many cameras' own.
    if (turn := _TURNS.get(_orientation(picture.getexif))) is not None:
        picture = picture.transpose(turn)
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these at 255 and give a white picture.
        values = np.nan_to_num(np.asarray(picture, dtype=np.float32), posinf=0)
        top = float(values.max())
        white = 65535 if picture.mode.startswith("I;16") or top > 255 else 255 if top > 1 else 1
        picture = PIL.Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:  # Pillow warns of a palette's that goes straight to RGB
        picture = picture.convert("RGBA")
    # Alpha is dropped, not laid on a background: a deployed model gets its pixels that way.
    return np.array(picture.convert("RGB"))


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """Width and height as displayed, and the EXIF orientation, without decoding the pixels."""
    with _opened(path) as picture:
        # A PNG's own getexif() would decode every pixel, to look for metadata behind them.
        orientation = _orientation(lambda: PIL.Image.Image.getexif(picture))
        # Pillow reports a TIFF's size upright.
        turned = orientation in SIDEWAYS and picture.format != "TIFF"
        return (picture.height, picture.width) if turned else picture.size, orientation


def encode_png(image: Image) -> bytes:
    """Lossless, and made from the pixels alone, so no metadata of the source survives."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(image).save(
        buffer, "PNG", compress_level=1, compress_type=zlib.Z_HUFFMAN_ONLY
    )
    return buffer.getvalue()


def encode_jpeg(image: Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    PIL.Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def save_image(path: Path, image: Image) -> None:
    write_atomically(path, encode_png(image))


def through_jpeg(image: Image, quality: int) -> Image:
    return np.array(open_picture(io.BytesIO(encode_jpeg(image, quality))))


def resized(image: Image, width: int, height: int) -> Image:
    size = (max(width, 1), max(height, 1))
    return np.array(PIL.Image.fromarray(image).resize(size, PIL.Image.Resampling.BILINEAR))


def shrunk(image: Image, longest: int) -> Image:
    """No side longer than `longest`."""
    height, width = image.shape[:2]
    scale = longest / max(height, width)
    return image if scale >= 1 else resized(image, round(width * scale), round(height * scale))


def likeness(clean: Image, attacked: Image) -> dict[str, float | None]:
    """PSNR in dB, which is None for equal images, and SSIM, which is None for tiny ones."""
    from skimage.metrics import structural_similarity

    errors, similarities = [], []
    for channel in range(3):  # one at a time, to spare memory
        one, other = (image[..., channel].astype(np.float32) for image in (clean, attacked))
        errors.append(np.square(one - other).mean(dtype=np.float64))
        if min(one.shape) >= 7:
            similarities.append(structural_similarity(one, other, data_range=255))
    return {
        "psnr": float(10 * np.log10(255**2 / np.mean(errors))) if any(errors) else None,
        "ssim": float(np.mean(similarities)) if similarities else None,
    }


def pixel_digest(image: Image) -> str:
    """An image's identity, which a rename or a move does not change."""
    hasher = hashlib.sha256(str(image.shape).encode())
    hasher.update(np.ascontiguousarray(image).data)
    return hasher.hexdigest()[:16]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def is_image(path: Path) -> bool:
    return is_image_name(path.name)


def list_images(inputs: Iterable[PathLike]) -> list[Path]:
    """The files named, and the images directly inside the folders named, each once."""
    found: dict[Path, Path] = {}
    for given in map(Path, inputs):
        paths = [given]
        if given.is_dir():
            paths = sorted(path for path in given.iterdir() if is_image(path) and not path.is_dir())
            if not paths:
                raise TrompeError(f"no JPEG, PNG, WebP, TIFF or BMP images directly inside {given}")
        for path in paths:
            found.setdefault(path.absolute(), path)
    return list(found.values())


def coffee() -> Image:
    """A cup and a spoon on a table, by Rachel Michetti (CC0), as scikit-image ships it."""
    from skimage import data

    image: Image = data.coffee()
    return image
