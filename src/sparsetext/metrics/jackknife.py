"""Error bars for figures on generated text, by resampling: each prompt in turn is left out, with all its seeds.

A bootstrap would draw a prompt twice, which distinct-n and self-BLEU would take for a system that repeats itself.
"""

import math
from typing import NamedTuple

import numpy as np

from sparsetext.common.results import Interval
from sparsetext.metrics.critical_values import critical_t

RISK = 0.05


class Estimate(NamedTuple):
    value: float
    without: np.ndarray  # the value with each prompt left out
    bias: float = 0.0  # by which the value may be too high at this many prompts

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.without - other.without)

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.without + other.without)

    def interval(self, risk: float = RISK) -> Interval:
        count = len(self.without)
        if count < 2 or not np.isfinite(self.without).all():
            return None
        margin = critical_t(risk, count - 1) * math.sqrt((count - 1) * self.without.var())
        return [self.value - self.bias - margin, self.value + margin]


def ratio(sums: np.ndarray, counts: np.ndarray | None = None) -> Estimate | None:
    """Of two totals over the prompts. Without `counts`, it is their mean."""
    counts = np.ones(len(sums)) if counts is None else counts
    if not counts.sum():
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        return Estimate(float(sums.sum() / counts.sum()), (sums.sum() - sums) / (counts.sum() - counts))


def mean_of(estimates: list[Estimate]) -> Estimate:
    return Estimate(float(np.mean([e.value for e in estimates])), np.mean([e.without for e in estimates], 0))


def size_interval(signed: Estimate) -> Interval:
    """Of the absolute value."""
    if (bounds := signed.interval()) is None:
        return None
    return [max(bounds[0], -bounds[1], 0), max(map(abs, bounds))]


def size_difference_interval(one: Estimate, other: Estimate, risk: float = RISK) -> Interval:
    """Of |one| − |other|. That is the smaller in size of their difference and their sum, with their product's sign."""
    differences, sums = one.minus(other).interval(risk), one.plus(other).interval(risk)
    if differences is None or sums is None:
        return None
    corners = [math.copysign(min(abs(u), abs(v)), u * v) for u in differences for v in sums]
    return [min(corners), max(corners)]
