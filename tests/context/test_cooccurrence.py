from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from context.made_up import ANIMALS, context_of, dataset_of, row_of, zoo, zoo_scenes
from hypothesis import given, strategies as st

from trompe.context import build_context, load_context
from trompe.errors import TrompeError


def test_counts_are_those_of_a_loop_over_pairs_of_objects():
    expected = np.zeros((6, 6), dtype=int)
    for scene in zoo_scenes():
        for a, b in combinations(map(ANIMALS.index, scene.labels), 2):
            expected[a, b] += 1
            expected[b, a] += a != b
    assert (zoo().cooccurrence.counts == expected).all()
    assert zoo().cooccurrence.conditional.sum(axis=1) == pytest.approx(1)


def test_crowds_are_left_out_and_difficult_objects_count():
    dataset = dataset_of([row_of("ant", "bee", "cow")], ANIMALS[:3])
    dataset = replace(dataset, crowd=np.array([0, 1, 0], bool), difficult=np.array([0, 0, 1], bool))
    context = build_context(dataset, name="zoo")
    assert context.cooccurrence.count("ant", "bee") == 0
    assert context.cooccurrence.count("ant", "cow") == 1
    assert context.layouts.sizes.tolist() == [2]
    assert "bee" in context.notes[0]


def test_the_built_in_contexts_have_the_check_values():
    voc, coco = load_context("voc"), load_context("coco")
    assert voc.cooccurrence.count("person", "person") == 11_425
    assert voc.cooccurrence.count("chair", "diningtable") == 981
    assert voc.cooccurrence.count("bicycle", "person") == 1_543
    assert coco.cooccurrence.count("person", "person") == 892_477
    figures = [
        [c.describe()[key] for key in ("images", "pairs_seen", "pairs")] for c in (voc, coco)
    ]
    assert figures == [[5_011, 117, 190], [118_287, 2_669, 3_160]]


@given(
    st.lists(st.sampled_from(load_context("voc").labels), max_size=5), st.sampled_from([0, 3, 50])
)
def test_the_clique_test_is_a_loop_over_pairs(labels, eta):
    graph = load_context("voc").at(eta).cooccurrence
    counts = [graph.count(a, b) for a, b in combinations(labels, 2)]
    assert graph.is_consistent(labels) == all(count > eta for count in counts)
    assert graph.conflicts(labels).sum() == 2 * sum(count <= eta for count in counts)
    if counts:
        assert graph.rarest_pair(labels).times == min(counts)
    fitting = {new for new in graph.labels if all(graph.count(new, old) > eta for old in labels)}
    assert set(graph.companions(labels)) == fitting


def test_two_of_one_label_use_the_diagonal():
    graph = context_of(row_of("ant", "bee", "bee")).cooccurrence
    assert graph.is_consistent(["ant"]) and graph.is_consistent(["ant", "bee", "bee", "bee"])
    assert graph.offending_pair(["ant", "bee", "ant"]) == ("ant", "ant", 0)


@pytest.mark.parametrize("eta", [-1, float("nan"), float("inf")])
def test_eta_must_be_a_count(eta):
    with pytest.raises(TrompeError, match="eta"):
        zoo().at(eta)


def test_ten_books_are_plausible_and_ten_beds_are_not():
    numbers = load_context().multiplicity
    assert numbers.most_plausible("bed") < 10 <= numbers.most_plausible("book")


def test_multiplicity_counts_images():
    numbers = context_of(row_of("ant", "ant", "bee"), row_of("ant"), row_of()).multiplicity
    assert numbers.histogram[0, :4].tolist() == [1, 1, 1, 0]
    assert [numbers.most_plausible(label) for label in ("ant", "bee", "cow")] == [2, 1, 0]
