from dataclasses import replace

import numpy as np
import pytest
from context.made_up import ANIMALS, context_of, random_scene, row_of, zoo, zoo_scenes
from scipy.optimize import linear_sum_assignment

from trompe.context import load_context
from trompe.defences.layout import check_layout, layout_recall, placement_score
from trompe.errors import TrompeError
from trompe.values.boxes import iou
from trompe.values.scene import Scene


def plain_recall(scene):
    best = 0
    for reference in zoo_scenes():
        same = np.equal.outer(scene.labels, np.array(reference.labels, dtype=str))
        allowed = same & (iou(scene.boxes, reference.boxes) > 0.5)
        best = max(best, allowed[linear_sum_assignment(allowed, maximize=True)].sum())
    return best / len(scene.objects)


def test_layout_recall_equals_a_plain_loop():
    rng, recalls = np.random.default_rng(0), set()
    for reference in zoo_scenes()[130:180]:
        moved = [
            replace(found, box=np.add(found.box, np.tile(rng.normal(0, 15, 2), 2)))
            for found in reference.objects * rng.integers(1, 3)
        ]
        scene = Scene(640, 480, [*moved, *random_scene(rng, ANIMALS, rng.integers(1, 4)).objects])
        assert layout_recall(scene, zoo()) == plain_recall(scene)
        recalls.add(layout_recall(scene, zoo()))
    assert len(recalls) > 10


def plain_overlap(scene, references):
    best = 0
    for reference in references:
        ious = iou(scene.boxes, reference.boxes)
        gains = ious * (ious > 0.5) * np.equal.outer(scene.labels, np.array(reference.labels, str))
        best = max(best, gains[linear_sum_assignment(gains, maximize=True)].sum())
    return best


def test_the_score_is_the_rank_among_layouts_held_out_in_turn():
    rng = np.random.default_rng(0)
    layouts = [random_scene(rng, ANIMALS[:1], 3) for _ in range(50)]
    held_out = [plain_overlap(one, (o for o in layouts if o is not one)) for one in layouts]
    context, decisions = context_of(*layouts), set()
    for scene in (random_scene(rng, ANIMALS[:3], 3) for _ in range(40)):
        share = (1 + (np.array(held_out) <= plain_overlap(scene, layouts)).sum()) / 51
        found = check_layout(scene, context)
        assert found.score == pytest.approx(1 - share) and found.flagged == (share <= 0.1)
        decisions.add(found.flagged)
    assert decisions == {True, False}


@pytest.mark.parametrize("size", [1, 2, 6, 40])
def test_false_alarms_stay_low_at_any_number_of_objects(size):
    rng, context = np.random.default_rng(size), context_of(*zoo_scenes()[:180])
    scenes = [random_scene(rng, ANIMALS, size) for _ in range(100)]
    assert np.mean([check_layout(scene, context).flagged for scene in scenes]) < 0.2


def test_the_reason_names_the_closest_image():
    context = context_of(row_of("ant", "bee", "cow", "dog"))
    assert (
        "0.jpg, matches 3 of 4" in check_layout(row_of("Ant", "bee", "cow", "fox"), context).reason
    )
    assert "no image" in check_layout(row_of("fox"), context).reason
    assert not check_layout(row_of(), context).flagged


def test_one_box_stands_for_one_object():
    scene = row_of("ant")
    assert layout_recall(replace(scene, objects=scene.objects * 4), context_of(scene)) == 0.25


def test_placement_is_the_mean_density_of_the_targets_boxes():
    scene, coco = row_of("sofa", "cat", "couch"), load_context()
    expected = coco.placement.density("couch", scene.centres[[0, 2]]).mean()
    assert placement_score(scene, "couch", coco) == pytest.approx(expected)
    assert placement_score(scene, ["dog"], coco) is None


def test_missing_layouts_and_unknown_labels_are_explained():
    with pytest.raises(TrompeError, match="trompe context build"):
        check_layout(row_of("cat"), load_context())
    with pytest.raises(TrompeError, match='no label "cat"'):
        check_layout(row_of("cat"), zoo())
