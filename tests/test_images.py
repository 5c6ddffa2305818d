import struct
import zlib

import numpy as np
import PIL.Image
import pytest

from trompe.errors import TrompeError
from trompe.values.images import list_images, load_image, save_image, size_and_orientation

UPRIGHT = np.zeros((32, 48, 3), np.uint8)
UPRIGHT[:16, :16] = 255
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", ["a.JPG", "a.png", "a.webp", "a.tif", "lzw.TIFF"])
def test_every_orientation_is_turned_upright(tmp_path, name, mode):
    options = {"compression": "tiff_lzw"} if name == "lzw.TIFF" else {}
    for orientation, stored in STORED.items():
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        PIL.Image.fromarray(stored).convert(mode).save(tmp_path / name, exif=exif, **options)
        assert np.array_equal(load_image(tmp_path / name) > 127, UPRIGHT > 127)
        assert size_and_orientation(tmp_path / name)[0] == (48, 32)


@pytest.mark.parametrize(
    ("name", "mode", "stored", "shown"),
    [
        ("a.bmp", "L", 100, (100, 100, 100)),
        ("a.png", "1", 1, (255, 255, 255)),
        ("a.png", "P", (10, 20, 30), (10, 20, 30)),
        ("a.png", "RGBA", (10, 20, 30, 255), (10, 20, 30)),
        ("a.png", "RGBA", (10, 20, 30, 0), (10, 20, 30)),
        ("a.png", "LA", (9, 128), (9, 9, 9)),
        ("a.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.tif", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.png", "I;16", 100 * 257, (100, 100, 100)),
        ("a.tif", "I;16B", 100 * 257, (100, 100, 100)),
        ("a.tif", "I", 100 * 257, (100, 100, 100)),
        ("a.tif", "F", 0.2, (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, mode, stored, shown):
    PIL.Image.new(mode, (3, 2), stored).save(tmp_path / name)
    image = load_image(tmp_path / name)
    assert (image.dtype, image.tolist()) == (np.uint8, [[list(shown)] * 3] * 2)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P"), ("a.webp", "RGBA")]
)
def test_alpha_is_dropped_as_opencv_drops_it(tmp_path, name, mode):
    cv2 = pytest.importorskip("cv2")
    pixels = np.random.default_rng(0).integers(0, 256, (8, 9, 4), np.uint8)
    picture = PIL.Image.fromarray(pixels).convert(mode)
    picture.save(tmp_path / name, lossless=True, exact=True)
    expected = cv2.imread(str(tmp_path / name))[..., ::-1]
    assert np.array_equal(load_image(tmp_path / name), expected)
    assert np.array_equal(load_image(picture), expected)
    assert np.array_equal(load_image(pixels), pixels[..., :3])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_damaged_metadata_is_ignored(tmp_path, name):
    PIL.Image.fromarray(UPRIGHT).save(tmp_path / name, exif=b"Exif\0\0not a TIFF header")
    assert load_image(tmp_path / name).shape == UPRIGHT.shape
    assert size_and_orientation(tmp_path / name)[0] == (48, 32)


def test_outputs_carry_the_pixels_and_nothing_else(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x013B] = "the photographer"
    PIL.Image.fromarray(UPRIGHT).save(tmp_path / "in.png", exif=exif)
    save_image(tmp_path / "out.png", load_image(tmp_path / "in.png"))
    with PIL.Image.open(tmp_path / "out.png") as saved:
        assert np.array_equal(saved, UPRIGHT)
        assert not saved.info


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(TrompeError, match="more pixels than the limit"):
        load_image(tmp_path / "a.png")


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "text.jpg").write_text("hello")
    save_image(tmp_path / "cut.png", UPRIGHT)
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:60])
    for name, message in [("text.jpg", "not a JPEG"), ("cut.png", "truncated"), ("x", "no such")]:
        with pytest.raises(TrompeError, match=message):
            load_image(tmp_path / name)
    with pytest.raises(TrompeError, match="uint8"):
        load_image(UPRIGHT / 255)


def test_folders_may_hold_other_files(tmp_path):
    for name in ("b.PNG", "a.jpg", "._a.jpg", "Thumbs.db"):
        (tmp_path / name).touch()
    (tmp_path / "c.jpg").mkdir()
    assert list_images([tmp_path, tmp_path / "a.jpg"]) == [tmp_path / "a.jpg", tmp_path / "b.PNG"]


def test_tensors_give_the_pixels_that_torchvision_made_them_from():
    from torchvision.transforms.functional import pil_to_tensor, to_tensor

    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
    floats = to_tensor(pixels).requires_grad_()
    for tensor in (floats, floats[None], pil_to_tensor(PIL.Image.fromarray(pixels))):
        assert np.array_equal(load_image(tensor), pixels)
    for bad in (floats - 0.5, floats * np.nan, floats.expand(2, -1, -1, -1), floats.long(), None):
        with pytest.raises(TrompeError, match="an image"):
            load_image(bad)
