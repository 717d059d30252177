"""Intervals for proportions: Wilson's, with n reduced for clustering. They have width at 0 of n, and stay in [0, 1]."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sparsetext.studies.statistics.estimates import ALPHA, critical_t, critical_z

# Near 0 and 1 the data say little about how alike a cluster's members are. This is the weight, in units of
# n·p·(1 − p), of the cautious guess that they always agree.
_CAUTION = 0.5


def share_interval(values: ArrayLike, *clusterings: ArrayLike, alpha: float = ALPHA) -> list[float]:
    """Of the mean of values in [0, 1]. A clustering labels each value, such as with its prompt or its rater."""
    values = np.asarray(values, float)
    count = len(values)
    residuals = values - values.mean()
    numbered = [np.unique(labels, return_inverse=True)[1] for labels in clusterings] or [np.arange(count)]
    clusters = [np.bincount(numbers, residuals) for numbers in numbered]
    if min(map(len, clusters)) < 2:
        return [0.0, 1.0]
    squares = [critical_t(alpha, len(sums) - 1) ** 2 * len(sums) * sums.var(ddof=1) for sums in clusters]
    # Each clustering's squared margin holds that of independent values, which must count only once.
    independent = critical_z(alpha) ** 2 * (residuals @ residuals)
    margin = math.sqrt(independent + sum(max(square - independent, 0) for square in squares)) / count
    return wilson_interval(float(values.mean()), margin, count, max(map(len, clusters)), alpha)


def wilson_interval(share: float, margin: float, count: int, clusters: int, alpha: float = ALPHA) -> list[float]:
    """For a share of `count` values in `clusters` clusters, whose symmetric interval would be `share ± margin`."""
    z_squared = critical_z(alpha) ** 2
    variance = share * (1 - share)
    design_effect = ((count * margin) ** 2 / z_squared + _CAUTION * count / clusters) / (count * variance + _CAUTION)
    pull = z_squared * design_effect / count  # z² over the effective n
    centre = share + pull / 2
    reach = math.sqrt(pull * variance + pull**2 / 4)
    return [min(max((centre - reach) / (1 + pull), 0.0), share), max(min((centre + reach) / (1 + pull), 1.0), share)]
