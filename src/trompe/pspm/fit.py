"""A whole PSPM from few attacks, by a model that shares evidence between pairs of labels.

logit P(a → b) = base + source[a] + target[b] + same·[a = b]
                 + β·(distance, log area, score, head start, log company)

The head start is the log-odds that the surrogate gives b on the clean object, which is known for
every pair without an attack. Objects that are attacked together get in each other's way, so the
table is for an object with no company.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from trompe.context.pspm import Pspm
from trompe.errors import TrompeError
from trompe.values.boxes import Floats, Ints
from trompe.values.labels import Labels

# Standard deviations of the priors: of base, same and each β; and those tried for the source and
# target terms.
_SHARED_SPREADS = (3.0, 3.0, 1.0, 1.0, 1.0, 1.0, 1.0)
_LABEL_SPREADS = (0.3, 0.6, 1.2)
_MOST_OBJECTS = 100  # of one label, to average over


class Trial(NamedTuple):
    source: str
    target: str
    succeeded: bool
    area: float  # the box's share of the image
    score: float  # on the clean image
    head_start: float = 0.0
    company: int = 1  # how many objects the attack had targets for


class Sighting(NamedTuple):
    """An object of a clean image, attacked or not."""

    label: str
    area: float
    score: float
    head_starts: Floats  # [labels]


class _Posterior(NamedTuple):
    """Laplace's approximation."""

    log_evidence: float
    weights: Floats
    precision: Floats


def fit_pspm(
    labels: Sequence[str],
    attempts: Iterable[Trial],
    sightings: Sequence[Sighting],
    distances: Floats | None,
    measured_for: Mapping[str, Any],
    images: Iterable[str],
) -> Pspm:
    """A row is the mean prediction over the sightings of its label, or over all if it has none."""
    names, rows = Labels(labels, "the PSPM"), [Trial(*attempt) for attempt in attempts]
    if not rows:
        raise TrompeError("no object was attacked, so there is no PSPM; use images with detections")
    size = len(names)
    sources = np.array(names.positions(row.source for row in rows))
    targets = np.array(names.positions(row.target for row in rows))
    outcomes = np.array([row.succeeded for row in rows], dtype=np.float64)
    traits = np.array([(_log(row.area), row.score, row.head_start) for row in rows])
    middle, spread = traits.mean(axis=0), np.maximum(traits.std(axis=0), 0.05)
    apart = ~np.eye(size, dtype=bool)
    gaps = np.zeros((size, size))
    if distances is not None and size > 1:
        gaps[apart] = (distances[apart] - distances[apart].mean()) / max(
            distances[apart].std(), 1e-6
        )

    company = np.log([row.company for row in rows])
    design = _design(sources, targets, np.c_[(traits - middle) / spread, company], gaps)
    repeats = [1] * len(_SHARED_SPREADS) + [size] * 2
    fits = (
        _fit(design, outcomes, np.repeat([*_SHARED_SPREADS, *spreads], repeats))
        for spreads in product(_LABEL_SPREADS, repeat=2)
    )
    best = max(fits, key=lambda fit: fit.log_evidence)
    covariance = np.linalg.inv(best.precision)

    chances, uncertainty = np.empty((2, size, size))
    for source in range(size):
        seen = (_traits_of(source, names, sightings) - middle) / spread  # [objects, targets, 3]
        centre = seen.mean(axis=0)
        row = _design(np.full(size, source), np.arange(size), np.c_[centre, np.zeros(size)], gaps)
        variance = row.multiply(row @ covariance).sum(axis=1)
        logits = row @ best.weights + (seen - centre) @ best.weights[3:6]
        flattening = np.sqrt(1 + np.pi * variance / 8)  # MacKay's mean of a sigmoid
        each = expit(logits / flattening)
        chances[source] = each.mean(axis=0)
        uncertainty[source] = (each * (1 - each)).mean(axis=0) * np.sqrt(variance) / flattening

    trials, successes = np.zeros((2, size, size), dtype=np.int64)
    np.add.at(trials, (sources, targets), 1)
    np.add.at(successes, (sources, targets), outcomes.astype(np.int64))
    return Pspm(names, chances, uncertainty, trials, successes, dict(measured_for), tuple(images))


def _traits_of(source: int, names: Labels, sightings: Sequence[Sighting]) -> Floats:
    own = [seen for seen in sightings if names.position(seen.label) == source]
    chosen = own or sightings
    traits = []
    for seen in chosen[:: len(chosen) // _MOST_OBJECTS + 1]:
        # An object that stands in for another label swaps head starts with it.
        starts, actual = seen.head_starts.copy(), names.position(seen.label)
        starts[[source, actual]] = starts[[actual, source]]
        traits.append(np.stack(np.broadcast_arrays(_log(seen.area), seen.score, starts), axis=1))
    return np.array(traits)


def _log(area: float) -> float:
    return float(np.log(max(area, 1e-6)))


def _design(sources: Ints, targets: Ints, traits: Floats, gaps: Floats) -> Any:
    """Sparse [attempts, terms]: the shared terms, then one for each source and each target."""
    shared = np.c_[np.ones(len(sources)), sources == targets, gaps[sources, targets], traits]
    one_hot = sparse.identity(len(gaps), format="csr")
    return sparse.csr_array(sparse.hstack([shared, one_hot[sources], one_hot[targets]]))


def _fit(design: Any, outcomes: Floats, spreads: Floats) -> _Posterior:
    """Ridge logistic regression. scikit-learn's refuses a sample in which every attack worked."""

    def loss(scaled: Floats) -> tuple[float, Floats]:
        logits = design @ (scaled * spreads)
        value = (np.logaddexp(0, logits) - outcomes * logits).sum() + scaled @ scaled / 2
        return value, design.T @ (expit(logits) - outcomes) * spreads + scaled

    found = minimize(loss, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", tol=1e-12)
    weights = found.x * spreads
    chances = expit(design @ weights)
    curvature = design.T @ design.multiply((chances * (1 - chances))[:, None])
    precision = curvature.toarray() + np.diag(spreads**-2.0)
    log_evidence = -found.fun - np.log(spreads).sum() - np.linalg.slogdet(precision)[1] / 2
    return _Posterior(log_evidence, weights, precision)
