"""A whole PSPM from few attacks, by a model that shares evidence between pairs of labels.

logit P(a → b) = base + source[a] + target[b] + same·[a = b]
                 + β·(distance, log area, score, log company)

Objects that are attacked together get in each other's way. The table is for an object on its own.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from trompe.boxes import Floats, Ints
from trompe.context.pspm import Pspm
from trompe.errors import TrompeError
from trompe.labels import Labels

# Standard deviations of the priors: of base, same, distance, log area, score and company; and those
# tried for the source and target terms.
_SHARED_SPREADS = (3.0, 3.0, 1.0, 1.0, 1.0, 1.0)
_LABEL_SPREADS = (0.3, 0.6, 1.2)
_TRAITS = slice(3, 5)  # log area and score, among the shared terms
_TYPICAL_OBJECTS = 2  # a label's mean area and score start from this many average objects


class Attempt(NamedTuple):
    source: str
    target: str
    succeeded: bool
    area: float  # the box's share of the image
    score: float  # on the clean image
    company: int = 1  # how many objects the attack had targets for


class _Posterior(NamedTuple):
    """Laplace's approximation."""

    log_evidence: float
    weights: Floats
    precision: Floats


def fit_pspm(
    labels: Sequence[str],
    attempts: Iterable[Attempt],
    distances: Floats | None,
    measured_for: Mapping[str, Any],
    images: Iterable[str],
) -> Pspm:
    """`distances` is [labels, labels]. A label without attempts gets the average label's terms."""
    names, rows = Labels(labels, "the PSPM"), [Attempt(*attempt) for attempt in attempts]
    if not rows:
        raise TrompeError("no object was attacked, so there is no PSPM; use images with detections")
    size = len(names)
    sources = np.array(names.positions(row.source for row in rows))
    targets = np.array(names.positions(row.target for row in rows))
    outcomes = np.array([row.succeeded for row in rows], dtype=np.float64)
    traits = _standardised(np.array([(np.log(max(row.area, 1e-6)), row.score) for row in rows]))
    apart = ~np.eye(size, dtype=bool)
    gaps = np.zeros((size, size))
    if distances is not None and size > 1:
        gaps[apart] = _standardised(distances[apart])

    company = np.log([row.company for row in rows])
    design = _design(sources, targets, np.c_[traits, company], gaps)
    fits = (
        _fit(design, outcomes, np.repeat([*_SHARED_SPREADS, *spreads], [1] * 6 + [size] * 2))
        for spreads in product(_LABEL_SPREADS, repeat=2)
    )
    best = max(fits, key=lambda fit: fit.log_evidence)
    covariance = np.linalg.inv(best.precision)

    typical = np.zeros((size, 2))
    np.add.at(typical, sources, traits)
    typical /= np.bincount(sources, minlength=size)[:, None] + _TYPICAL_OBJECTS
    between_objects = ((traits - typical[sources]) @ best.weights[_TRAITS]).var()
    chances, uncertainty = np.empty((2, size, size))
    for source in range(size):
        everywhere = np.full(size, source)
        row = _design(everywhere, np.arange(size), np.c_[typical[everywhere], np.zeros(size)], gaps)
        variance = row.multiply(row @ covariance).sum(axis=1)
        # MacKay's mean of a sigmoid under a Gaussian: over the weights, and over the objects.
        flattening = np.sqrt(1 + np.pi * (variance + between_objects) / 8)
        chances[source] = chance = _sigmoid(row @ best.weights / flattening)
        uncertainty[source] = chance * (1 - chance) * np.sqrt(variance) / flattening

    trials, successes = np.zeros((2, size, size), dtype=np.int64)
    np.add.at(trials, (sources, targets), 1)
    np.add.at(successes, (sources, targets), outcomes.astype(np.int64))
    return Pspm(names, chances, uncertainty, trials, successes, dict(measured_for), tuple(images))


def _design(sources: Ints, targets: Ints, traits: Floats, gaps: Floats) -> Any:
    """Sparse [attempts, terms]: the shared terms, then one for each source and each target."""
    from scipy import sparse

    shared = np.c_[np.ones(len(sources)), sources == targets, gaps[sources, targets], traits]
    one_hot = sparse.identity(len(gaps), format="csr")
    return sparse.csr_array(sparse.hstack([shared, one_hot[sources], one_hot[targets]]))


def _fit(design: Any, outcomes: Floats, spreads: Floats) -> _Posterior:
    """Ridge logistic regression. scikit-learn's refuses a sample in which every attack worked."""
    from scipy.optimize import minimize

    def loss(scaled: Floats) -> tuple[float, Floats]:
        logits = design @ (scaled * spreads)
        value = (np.logaddexp(0, logits) - outcomes * logits).sum() + scaled @ scaled / 2
        return value, design.T @ (_sigmoid(logits) - outcomes) * spreads + scaled

    found = minimize(loss, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", tol=1e-12)
    weights = found.x * spreads
    chances = _sigmoid(design @ weights)
    curvature = design.T @ design.multiply((chances * (1 - chances))[:, None])
    precision = curvature.toarray() + np.diag(spreads**-2.0)
    log_evidence = -found.fun - np.log(spreads).sum() - np.linalg.slogdet(precision)[1] / 2
    return _Posterior(log_evidence, weights, precision)


def _sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def _standardised(values: Floats) -> Floats:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-6)
