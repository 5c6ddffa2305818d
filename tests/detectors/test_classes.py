import pytest
from detectors.proofs import refusal

from trompe.detectors.classes import read_labels

NAMES = ["hard hat", "no", "7"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "hard hat\nno\n7\n"),
        ("a.names", "\ufeff# classes\r\n hard hat \r\n\r\nno\r\n7"),
        ("a.txt", "hard\xa0hat, no, 7"),
        ("a.txt", "1: no\n0: hard hat\n2: 7"),
        ("a.csv", '"hard hat",\n"no",\n"7",\n'),
        ("data.YAML", "nc: 3\nnames: [hard hat, no, 7]"),
        ("data.yml", "names:\n  2: 7\n  0: hard hat\n  1: no"),
        ("a.json", '["hard hat", "no", 7]'),
        ("a.json", '{"0": "hard hat", "1": "no", "2": "7"}'),
    ],
)
def test_forms_of_a_labels_file(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_labels(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\n"),
        ("a.json", "{"),
        ("a.yaml", "train: images"),
        ("a.yaml", "names: {0: a, 2: b}"),
    ],
)
def test_a_file_with_no_whole_list_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert name in refusal(read_labels, tmp_path / name)
