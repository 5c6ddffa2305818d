import gzip

import pytest

from trompe.errors import TrompeError
from trompe.storage.files import read_bytes, read_json, read_lines, write_atomically


def test_lines_keep_their_numbers_whatever_their_endings(tmp_path):
    (tmp_path / "a").write_bytes("\ufeffone\r\n\r\n# note\r two \nthree\u2028four".encode())
    assert list(read_lines(tmp_path / "a")) == [(1, "one"), (4, "two"), (5, "three\u2028four")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "a").write_text('["café"]', encoding)
    assert read_json(tmp_path / "a") == ["café"]


def test_limits_hold_before_and_after_unpacking(tmp_path):
    (tmp_path / "a").write_bytes(bytes(2 << 20))
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2 << 20)))
    for name in ("a", "a.gz"):
        with pytest.raises(TrompeError, match="limit of 1 MB"):
            read_bytes(tmp_path / name, 1 << 20)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def pieces():
        yield "new"
        raise KeyError

    write_atomically(tmp_path / "a", "old")
    with pytest.raises(KeyError):
        write_atomically(tmp_path / "a", pieces())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
