"""Estimates as the entries of a result: values, intervals and paired differences."""

import math
from collections.abc import Mapping
from typing import Any

from sparsetext.common.results import Difference, Interval
from sparsetext.metrics.catalogue import Metric
from sparsetext.metrics.jackknife import Estimate, size_difference_interval, size_interval
from sparsetext.metrics.proportions import wilson_interval

Estimates = dict[str, Estimate | None]
_LARGEST_LOG = 50  # two or three prompts can give a bound past any float
_ROUNDING = 1e-7


def with_intervals(figures: Mapping[str, Metric], estimates: Estimates) -> dict[str, Any]:
    values = {key: found and value_of(figures[key], found) for key, found in estimates.items()}
    return {**values, "intervals": {key: found and _interval(figures[key], found) for key, found in estimates.items()}}


def difference(figure: Metric, one: Estimate, other: Estimate, risk: float) -> Difference:
    """`risk` is this one's share of that of all the differences."""
    bounds = size_difference_interval(one, other, risk) if figure.scale == "size" else one.minus(other).interval(risk)
    if bounds and figure.scale == "log":
        bounds = [value_of(figure, other) * math.expm1(min(bound, _LARGEST_LOG)) for bound in bounds]
    return {
        "difference": value_of(figure, one) - value_of(figure, other),
        "interval": bounds,
        "significant": excludes_zero(bounds),
        "confidence": 1 - risk,
        "significant_corrected": excludes_zero(bounds),
    }


def excludes_zero(bounds: Interval) -> bool:
    """A gap of one rounding error is consistent across prompts, but is not a finding."""
    return bool(bounds and (bounds[0] > _ROUNDING or bounds[1] < -_ROUNDING))


def value_of(figure: Metric, estimate: Estimate) -> float:
    value = estimate.value
    return abs(value) if figure.scale == "size" else math.exp(value) if figure.scale == "log" else value


def _interval(figure: Metric, estimate: Estimate) -> Interval:
    bounds = size_interval(estimate) if figure.scale == "size" else estimate.interval()
    if bounds and figure.scale == "share":
        return wilson_interval(estimate.value, bounds[1] - estimate.value, len(estimate.without), len(estimate.without))
    if bounds and figure.scale == "log":
        bounds = [math.exp(min(bound, _LARGEST_LOG)) for bound in bounds]
    return bounds and [max(bounds[0], figure.least), min(bounds[1], figure.most or math.inf)]
