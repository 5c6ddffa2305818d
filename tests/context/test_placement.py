import numpy as np
import pytest
from context.made_up import context_of, row_of, zoo, zoo_scenes
from sklearn.mixture import GaussianMixture

from trompe.context import load_context
from trompe.values.boxes import iou, to_corners


def test_density_is_scikit_learns():
    centres = np.concatenate([scene.keeping({"cow"}).centres for scene in zoo_scenes()])
    mixture = GaussianMixture(5, covariance_type="full", random_state=0).fit(centres)
    probes = np.random.default_rng(0).uniform(0, 1, (50, 4))
    assert zoo().placement.log_density("cow", probes) == pytest.approx(
        mixture.score_samples(probes)
    )
    assert zoo().placement.density("cow", centres) == pytest.approx(
        np.exp(mixture.score_samples(centres))
    )


def test_samples_have_the_mixtures_mean():
    placement = load_context().placement
    at = placement.labels.position("bus")
    drawn = placement.sample("bus", 20_000, np.random.default_rng(0))
    assert drawn.mean(axis=0) == pytest.approx(
        placement.weights[at] @ placement.means[at], abs=0.01
    )


def test_traffic_lights_are_high_in_the_picture():
    high, low = load_context().placement.density(
        "traffic light", [[0.5, y, 0.04, 0.1] for y in (0.25, 0.9)]
    )
    assert high > 10 * low


def test_labels_with_one_box_or_none_or_the_same_box_get_a_mixture():
    scene = row_of("ant")
    placement = context_of(scene, *[row_of("bee")] * 80).placement
    assert (placement.weights[0] > 0).sum() == 1
    for label in ("ant", "bee", "fox"):
        here, elsewhere = placement.log_density(label, [scene.centres[0], [0.1, 0.9, 0.1, 0.1]])
        assert here > elsewhere > -np.inf


@pytest.mark.parametrize("label", ["person", "traffic light", "cat"])
def test_new_boxes_are_likely_visible_inside_and_apart(label):
    placement, taken = load_context().placement, np.array([[0.5, 0.5, 0.2, 0.4]])
    centres = placement.likely_boxes(label, 3, taken)
    corners = to_corners(np.concatenate([taken, centres]))
    assert (placement.log_density(label, centres) > placement.floor(label)).all()
    assert centres[:, 2:].min() > 0.049 and -1e-9 <= corners.min() <= corners.max() <= 1 + 1e-9
    assert np.triu(iou(corners, corners), k=1).max() < 0.3
