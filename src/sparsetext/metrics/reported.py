"""Estimates as the entries of a result: values, intervals and paired differences."""

import math
from collections.abc import Mapping
from typing import Any

from sparsetext.common.results import Difference, Interval
from sparsetext.metrics.catalogue import STUDIED
from sparsetext.metrics.jackknife import Estimate, size_difference_interval, size_interval

GAP = "judge_gap"  # its estimate has a sign, and the figure is its size
PERPLEXITY = "epsilon_perplexity"  # its estimate is a logarithm, whose errors are not skewed
_LARGEST_LOG = 50  # two or three prompts can give a bound past any float


def with_intervals(estimates: Mapping[str, Estimate | None]) -> dict[str, Any]:
    values = {key: estimate and _value(key, estimate) for key, estimate in estimates.items()}
    return {**values, "intervals": {key: estimate and _interval(key, estimate) for key, estimate in estimates.items()}}


def difference(key: str, one: Estimate, other: Estimate, risk: float) -> Difference:
    bounds = size_difference_interval(one, other, risk) if key == GAP else one.minus(other).interval(risk)
    if bounds and key == PERPLEXITY:
        bounds = [_value(key, other) * math.expm1(min(bound, _LARGEST_LOG)) for bound in bounds]
    return {
        "difference": _value(key, one) - _value(key, other),
        "interval": bounds,
        "significant": bool(bounds and (bounds[0] > 1e-7 or bounds[1] < -1e-7)),
    }


def _value(key: str, estimate: Estimate) -> float:
    return abs(estimate.value) if key == GAP else math.exp(estimate.value) if key == PERPLEXITY else estimate.value


def _interval(key: str, estimate: Estimate) -> Interval:
    bounds, most = size_interval(estimate) if key == GAP else estimate.interval(), STUDIED[key].most or math.inf
    if bounds and key == PERPLEXITY:
        bounds = [math.exp(min(bound, _LARGEST_LOG)) for bound in bounds]
    return bounds and [max(bounds[0], 0.0), min(bounds[1], most)]
