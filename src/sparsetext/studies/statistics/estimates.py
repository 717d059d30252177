"""The one method behind intervals and tests: a jackknife that leaves out each prompt with all its seeds, or each block.

A bootstrap would draw a prompt twice, which distinct-n and self-BLEU would take for a system that repeats itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit  # `scipy.stats` would add a second to every command

ALPHA = 0.05


def critical_t(alpha: float, degrees: int) -> float:
    return -float(stdtrit(degrees, alpha / 2))


def critical_z(alpha: float) -> float:
    return -float(ndtri(alpha / 2))


class Estimate(NamedTuple):
    value: float
    without: np.ndarray  # the value with each prompt left out
    bias: float = 0.0  # by which the value may be too high at this many prompts
    size: int | None = None  # how many prompts the value rests on, where some add nothing to it

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.without - other.without)

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.without + other.without)

    @property
    def variance(self) -> float:
        return (len(self.without) - 1) * float(self.without.var())

    @property
    def nonzero_prompts(self) -> int:
        """Of a difference, those on which the two settings differ."""
        count = len(self.without)
        by_prompt = count * self.value - (count - 1) * self.without
        return int((np.abs(by_prompt) > 1e-9).sum())

    def interval(self, alpha: float = ALPHA, more_variance: float = 0.0) -> list[float] | None:
        count = len(self.without)
        if count < 2 or self.size == 0 or not np.isfinite(self.without).all():
            return None
        margin = critical_t(alpha, count - 1) * math.sqrt(self.variance + more_variance)
        return [self.value - self.bias - margin, self.value + margin]


def ratio(sums: np.ndarray, counts: np.ndarray | None = None) -> Estimate | None:
    """Of two totals over the prompts. Without `counts`, it is their mean."""
    counts = np.ones(len(sums)) if counts is None else counts
    if not counts.sum() or not np.isfinite(sums).all():
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        without = (sums.sum() - sums) / (counts.sum() - counts)
    return Estimate(float(sums.sum() / counts.sum()), without, size=int(np.count_nonzero(counts)))


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    value = float(np.mean([estimate.value for estimate in estimates]))
    return Estimate(value, np.mean([estimate.without for estimate in estimates], 0))


def absolute_interval(signed: Estimate) -> list[float] | None:
    bounds = signed.interval()
    if bounds is None:
        return None
    return [max(bounds[0], -bounds[1], 0), max(map(abs, bounds))]


def absolute_difference_interval(
    one: Estimate, other: Estimate, alpha: float = ALPHA, more_variance: float = 0.0
) -> list[float] | None:
    """Of |one| − |other|. That is the smaller in size of their difference and their sum, with their product's sign."""
    differences = one.minus(other).interval(alpha, more_variance)
    sums = one.plus(other).interval(alpha)
    if differences is None or sums is None:
        return None
    corners = [math.copysign(min(abs(u), abs(v)), u * v) for u in differences for v in sums]
    return [min(corners), max(corners)]
