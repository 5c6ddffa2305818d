import pytest
from context.made_up import row_of

from trompe.context import load_context
from trompe.defences.clique import check_clique
from trompe.errors import TrompeError

COCO, VOC = load_context("coco"), load_context("voc")


@pytest.mark.parametrize("labels", [[], ["zebra"], ["cup", "spoon", "cup"]])
def test_ordinary_scenes_pass(labels):
    assert not check_clique(row_of(*labels), COCO).flagged


def test_the_reason_names_the_pair_and_the_odd_one_out_is_blamed():
    finding = check_clique(row_of("spoon", "Zebra", "spoon", "person"), COCO)
    assert (finding.flagged, finding.score, finding.object) == (True, 1, 1)
    assert '"spoon" and "zebra" were never seen together' in finding.reason


def test_a_pair_must_be_seen_more_than_eta_times_in_any_spelling():
    scene = row_of("chair", "dining_table")
    assert not check_clique(scene, VOC.at(980)).flagged
    finding = check_clique(scene, VOC.at(981))
    assert finding.flagged and "981 times" in finding.reason


def test_rarer_pairs_score_higher():
    others = ["person", "bicycle", "cow", None]
    scores = [check_clique(row_of("person", *filter(None, [other])), VOC).score for other in others]
    assert 0 == scores[3] < scores[0] < scores[1] < scores[2] < 1


def test_an_unknown_label_is_named():
    with pytest.raises(TrompeError, match='no label "zebra" in the context voc'):
        check_clique(row_of("zebra"), VOC)
