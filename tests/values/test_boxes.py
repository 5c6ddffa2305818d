from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

from trompe.values.boxes import count_matches, giou, iou, to_centres, to_corners


def test_overlaps():
    others = [[1, 0, 3, 2], [4, 0, 6, 2], [1, 1, 1, 1]]
    assert iou([0, 0, 2, 2], others)[0] == pytest.approx([1 / 3, 0, 0])
    assert giou([0, 0, 2, 2], others)[0] == pytest.approx([1 / 3, -1 / 3, 0])
    assert iou([], others).shape == (0, 3)


@given(arrays(float, (3, 4), elements=st.floats(0.5, 100)))
def test_centres_and_corners_are_inverses(centres):
    assert to_centres(to_corners(centres)) == pytest.approx(centres)


@given(arrays(bool, (3, 4), fill=st.nothing()))
def test_matches_are_as_many_as_any_assignment_gives(allowed):
    best = max(allowed[np.arange(3), list(order)].sum() for order in permutations(range(4), 3))
    assert count_matches(allowed) == count_matches(allowed.T) == best
