import pytest

from trompe.errors import TrompeError
from trompe.values.request import Request, parse_eps, read_requests, request_from_dict

ROW = '{"Image": "sub\\\\a.jpg", "target": "cat", "object": [1, 2, 3.5, 4], "note": 1}'


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (Request("cat", "1, 2, 3, 4"), "R1"),
        (Request("cat", 0), "R1"),
        (Request("cat"), "R2"),
        (Request("cat", count=1), "R3"),
        (Request(("cat", "dog")), "R3"),
        (Request(hide=True), "hide"),
    ],
)
def test_kinds_survive_a_round_trip(asked, kind):
    assert asked.kind == kind
    assert request_from_dict(asked.to_dict(), "here") == asked


@pytest.mark.parametrize("text", [ROW, f"\ufeff// mine\r\n\r\n{ROW},\r\n", f"[\n {ROW}\n]"])
def test_requests_as_they_are_typed(tmp_path, text):
    (tmp_path / "r.jsonl").write_bytes(text.encode())
    [found] = read_requests(tmp_path / "r.jsonl")
    assert (found.image, found.request) == (tmp_path / "sub/a.jpg", Request("cat", (1, 2, 3.5, 4)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('"targt": "cat"', 'did you mean "target"'),
        ('"target": "cat", "object": [1, 2]', "four numbers"),
        ('"target": "cat", "object": [1, 2, 3, null]', "valid number"),
        ('"target": "cat", "object": 0, "count": 2', "not both"),
        ('"target": "cat", "count": 0', "from 1 to"),
        ('"target": ', "not a JSON object"),
    ],
)
def test_faults_name_their_line(tmp_path, fields, message):
    (tmp_path / "r.jsonl").write_text(f'{ROW}\n{{"image": "a.jpg", {fields}}}')
    with pytest.raises(TrompeError, match=f"line 2.*{message}"):
        read_requests(tmp_path / "r.jsonl")


def test_a_divided_eps_is_its_grey_levels():
    assert [parse_eps(level / 255) for level in range(255)] == list(range(255))
    with pytest.raises(TrompeError, match="whole number"):
        parse_eps(0.03)
