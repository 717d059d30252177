"""Families' quality at equal diversity. Any family gains quality by writing duller text, so only curves compare."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsetext.studies.result import CurveFamily, EqualDiversity, MetricInfo
from sparsetext.studies.statistics.estimates import Estimate
from sparsetext.studies.statistics.verdict import Candidate, decide, score

_LEVELS = 9  # of diversity, at which a curve is read


class CurvePoint(NamedTuple):
    setting: str
    diversity: Estimate
    quality: Estimate


def equal_diversity(
    key: str, metric: MetricInfo, diversity_key: str, families: Mapping[str, Sequence[CurvePoint]], prompts: int
) -> EqualDiversity:
    """Single settings are compared only where no two curves meet, as they shrink the range to a point."""
    curves = {name: points for name, points in families.items() if len(points) > 1}
    compared = _meeting(curves) or _meeting({name: points for name, points in families.items() if points})
    shared, means = _curve_means({name: families[name] for name in compared}) if compared else (None, {})
    described = [
        CurveFamily(name=name, rows=[point.setting for point in points], score=score(metric, means.get(name)))
        for name, points in families.items()
    ]
    verdict = decide(key, metric, {name: Candidate(mean) for name, mean in means.items()}, prompts)
    return EqualDiversity(verdict=verdict, diversity=diversity_key, range=shared, families=described)


def _curve_means(families: Mapping[str, Sequence[CurvePoint]]) -> tuple[list[float], dict[str, Estimate]]:
    """The range of diversity that all share, and each curve's mean over it.

    All of it is done anew without each prompt, so the intervals include the error of the diversities.
    """
    diversities = {name: _with_replicates([point.diversity for point in each]) for name, each in families.items()}
    lows = np.max([each.min(1) for each in diversities.values()], 0)
    highs = np.min([each.max(1) for each in diversities.values()], 0)
    levels = np.linspace(lows, highs, _LEVELS, axis=1)
    means = {}
    for name, points in families.items():
        qualities = _with_replicates([point.quality for point in points])
        whole, *without = map(_mean_along, levels, diversities[name], qualities)
        means[name] = Estimate(whole, np.array(without))
    return [lows[0], highs[0]], means


def _meeting(families: Mapping[str, Sequence[CurvePoint]]) -> list[str]:
    """The most families that reach one diversity. Of several such groups, it is the one with the widest range."""
    values = {name: [point.diversity.value for point in points] for name, points in families.items()}
    spans = {name: (min(each), max(each)) for name, each in values.items()}

    def merit(group: list[str]) -> tuple[int, float]:
        return len(group), min(spans[name][1] for name in group) - max(spans[name][0] for name in group)

    groups = [[name for name, (low, high) in spans.items() if low <= start <= high] for start, _ in spans.values()]
    return max((group for group in groups if len(group) > 1), key=merit, default=[])


def _with_replicates(estimates: Sequence[Estimate]) -> np.ndarray:
    """[1 + prompts, settings]. The first leaves no prompt out."""
    return np.array([[estimate.value, *estimate.without] for estimate in estimates]).T


def _mean_along(levels: np.ndarray, diversities: np.ndarray, qualities: np.ndarray) -> float:
    order = diversities.argsort()
    return float(np.interp(levels, diversities[order], qualities[order]).mean())
