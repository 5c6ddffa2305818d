"""GLOW's placement model: for each label, a Gaussian mixture over normalised (cx, cy, w, h)."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from trompe.storage.digests import generator
from trompe.values.boxes import Floats, Ints, areas, as_array, iou, to_centres, to_corners
from trompe.values.labels import Labels, label_key

COMPONENTS = 5
_BOXES_PER_COMPONENT = 15  # as many as a component has parameters
_UNUSUAL_SHARE = 0.05
_SMALLEST_NEW_SIDE = 0.05
_FREE_IOU = 0.1


@dataclass(frozen=True, eq=False)
class Placement:
    labels: Labels
    weights: Floats  # [labels, 5]; 0 for the components that a rare label does without
    means: Floats  # [labels, 5, 4]
    covariances: Floats  # [labels, 5, 4, 4]
    floors: Floats  # [labels]: the log density that 95% of the label's own boxes reach

    def density(self, label: str, centres: Any) -> Floats:
        """w_label(box), for [N, 4] boxes."""
        return np.exp(self.log_density(label, centres))

    def log_density(self, label: str, centres: Any) -> Floats:
        """For ranking boxes, since the density itself rounds to 0 far from every component."""
        weights, means, factors = self._mixture(label)
        whitened = np.linalg.solve(factors, as_array(centres).T - means[:, :, None])
        log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        peaks = np.log(weights) - log_volumes - 2 * np.log(2 * np.pi)
        return np.logaddexp.reduce(peaks[:, None] - (whitened**2).sum(axis=1) / 2, axis=0)

    def floor(self, label: str) -> float:
        return float(self.floors[self.labels.position(label)])

    def sample(self, label: str, number: int, rng: np.random.Generator) -> Floats:
        weights, means, factors = self._mixture(label)
        drawn = rng.choice(len(weights), number, p=weights / weights.sum())
        return means[drawn] + (factors[drawn] @ rng.standard_normal((number, 4, 1)))[..., 0]

    def likely_boxes(self, label: str, number: int, taken: Any = ()) -> Floats:
        """[number, 4] places for new objects, clear of each other and of `taken` where possible."""
        drawn = self.sample(label, 500 + 4 * number, generator(0, label_key(label)))
        drawn[:, 2:] = drawn[:, 2:].clip(_SMALLEST_NEW_SIDE, 1)
        drawn[:, :2] = drawn[:, :2].clip(drawn[:, 2:] / 2, 1 - drawn[:, 2:] / 2)
        corners = to_corners(drawn)
        # Times the area, this is the density over log sizes; the plain one peaks at specks.
        corners = corners[np.argsort(-self.log_density(label, drawn) - np.log(areas(corners)))]
        crowding = iou(corners, to_corners(as_array(taken))).max(axis=1, initial=_FREE_IOU)
        chosen = []
        for _ in range(number):
            chosen.append(corners[crowding.argmin()])
            crowding = np.maximum(crowding, iou(corners, chosen[-1])[:, 0])
        return to_centres(as_array(chosen))

    def _mixture(self, label: str) -> tuple[Floats, Floats, Floats]:
        """The weights, means and Cholesky factors of the components in use."""
        at = self.labels.position(label)
        used = self.weights[at] > 0
        factors = np.linalg.cholesky(self.covariances[at, used]).astype(np.float64)
        return self.weights[at, used], self.means[at, used], factors


def fit_placement(labels: Labels, label_ids: Ints, centres: Floats) -> Placement:
    weights = np.zeros((len(labels), COMPONENTS))
    means = np.zeros((len(labels), COMPONENTS, 4))
    covariances = np.zeros((len(labels), COMPONENTS, 4, 4))
    floors = np.zeros(len(labels))
    for at in range(len(labels)):
        own = centres[label_ids == at]
        if not len(own):  # a label without boxes lies where any object does
            own = centres[:: len(centres) // 1000 + 1]
        mixture = fit_mixture(own)
        used = at, slice(mixture.n_components)
        weights[used], means[used] = mixture.weights_, mixture.means_
        covariances[used] = mixture.covariances_
        floors[at] = np.quantile(mixture.score_samples(own), _UNUSUAL_SHARE)
    return Placement(labels, weights, means, covariances, floors)


def fit_mixture(centres: Floats) -> Any:
    """scikit-learn's mixture, with fewer and wider components for a label of few boxes."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    components = min(max(len(centres) // _BOXES_PER_COMPONENT, 1), COMPONENTS)
    widening = max(0.01 / len(centres) ** 2, 1e-6)
    mixture = GaussianMixture(components, reg_covar=widening, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a fixed camera repeats its boxes
        return mixture.fit(centres if len(centres) > 1 else centres.repeat(2, axis=0))
