import gzip

import numpy as np
import pytest
from context.made_up import context_of, row_of
from scipy.spatial.distance import cdist

from trompe.context import load_context
from trompe.context.words import read_vectors
from trompe.errors import TrompeError

GLOVE = "Cat 9 9\ncat 1 0\nstop_sign 0 1\nhot 2 0\ndog 0 4\n7 3 3\n\u00a0 5 5\n"


@pytest.mark.parametrize(
    "text",
    [
        GLOVE,
        "6 2\n" + GLOVE,
        "\ufeff" + GLOVE.replace("\n", " \r\n\r\n"),
        GLOVE.replace("_", " "),
        GLOVE.replace(" ", "\t"),
    ],
)
def test_glove_and_word2vec_text(tmp_path, text):
    (tmp_path / "v.txt").write_bytes(text.encode())
    (tmp_path / "v.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("v.txt", "v.gz"):
        vectors = read_vectors(tmp_path / name, ["cat", "Stop-Sign", "hot dog", "7"])
        assert vectors.tolist() == [[1, 0], [0, 1], [1, 2], [3, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog 1 0\n", "no vector for cat"),
        ("", "no vector for cat"),
        ("dog 1 0\ncat 1\n", "line 2"),
        ("dog 1 0\ncat 0.5 1 0\n", "line 2"),
        ("cat 0,5 1,5\n", "points for decimals"),
        ("cat nan 1\n", "not finite"),
        ("1 2\ncat \0\0\0\0", "binary"),
    ],
)
def test_bad_vectors_are_explained(tmp_path, text, message):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(TrompeError, match=message):
        read_vectors(tmp_path / "v.txt", ["cat"])


def test_built_in_distances_are_scipys(data):
    rows = [line.split() for line in (data / "vectors/coco_word2vec.txt").read_text().splitlines()]
    vectors = np.array([row[1:] for row in rows], dtype=float)
    order = load_context().labels.positions(row[0] for row in rows)
    found = load_context().distances[np.ix_(order, order)]
    np.testing.assert_allclose(found, cdist(vectors, vectors, "cosine"), atol=1e-6)


def test_labels_of_coco_borrow_its_distances():
    context, coco = context_of(row_of("sofa", "cat"), labels=["sofa", "cat"]), load_context()
    assert context.distances[0, 1] == coco.distances[tuple(coco.labels.positions(["couch", "cat"]))]


def test_other_labels_get_theirs_from_the_sentence_model():
    context = context_of(row_of("puppy"), labels=["puppy", "kitten", "fork lift truck"])
    assert context.distances is None
    distances = context.label_distances()
    assert 0 == distances[0, 0] < distances[0, 1] < distances[0, 2]
