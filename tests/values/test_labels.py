import pickle

import pytest

from trompe.errors import TrompeError
from trompe.values.labels import COCO_LABELS, Labels, same_label


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Traffic_Light", "traffic-light ", True),
        ("aeroplane", "Airplane", True),
        ("café", "cafe\u0301", True),
        ("B-", "B", False),
        (None, None, False),
    ],
)
def test_spellings(first, second, same):
    assert same_label(first, second) == same


def test_labels_survive_pickling_and_suggest_a_spelling():
    labels = pickle.loads(pickle.dumps(Labels(COCO_LABELS, "COCO")))
    assert (len(labels), labels.spelling("SOFA")) == (80, "couch")
    with pytest.raises(TrompeError, match='"aeroplan" in COCO; did you mean "airplane"'):
        labels.position("aeroplan")
