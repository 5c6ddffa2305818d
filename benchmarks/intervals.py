"""An interval for the mean of a measurement."""

import math

from scipy.stats import sem, t

from trompe.studies.stats import Difference


def mean_with_interval(values, lowest, highest):
    """Student's 95% interval, for values that lie between `lowest` and `highest`."""
    if len(values) < 2:
        return Difference(values[0] if values else math.nan, lowest, highest, len(values))
    mean = math.fsum(values) / len(values)
    spread = float(t.ppf(0.975, len(values) - 1) * sem(values))
    return Difference(mean, max(mean - spread, lowest), min(mean + spread, highest), len(values))
