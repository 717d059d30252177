"""From estimates to scores, paired differences and the verdict on which setting leads."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sparsetext.studies.result import Caveat, Difference, LeaderTest, MetricInfo, Score, SettingResult, Verdict
from sparsetext.studies.statistics.estimates import (
    ALPHA,
    Estimate,
    absolute_difference_interval,
    absolute_interval,
    critical_t,
    critical_z,
)
from sparsetext.studies.statistics.proportions import wilson_interval

SUPPORT_TOLERANCE = 0.05  # settings that were matched on one text drift by a few percent on another
_LARGEST_LOG = 50  # two or three prompts can give a bound past any float
_ROUNDING = 1e-7  # a gap this small is consistent across prompts, but is no finding
_POWER = 0.8
_FEWEST = 6  # prompts on which two settings differ. Five fall the same way one time in sixteen, however wide the gaps.


class Candidate(NamedTuple):
    estimate: Estimate | None
    is_barred: bool = False
    # At worst and at best, if some samples have no outcome: those that were cut off, failed or could not be read.
    extremes: tuple[Estimate, Estimate] | None = None


def value_of(metric: MetricInfo, estimate: Estimate) -> float:
    if metric.scale == "log":
        return math.exp(estimate.value)
    return abs(estimate.value) if metric.scale == "absolute" else estimate.value


def score(metric: MetricInfo, estimate: Estimate | None) -> Score:
    if estimate is None:
        return Score(value=None)
    bounds = absolute_interval(estimate) if metric.scale == "absolute" else estimate.interval()
    if bounds and metric.scale == "share":
        prompts = estimate.size or len(estimate.without)
        bounds = wilson_interval(estimate.value, bounds[1] - estimate.value, prompts, prompts)
    if bounds and metric.scale == "log":
        bounds = [math.exp(min(bound, _LARGEST_LOG)) for bound in bounds]
    if bounds and metric.least is not None:
        bounds[0] = max(bounds[0], metric.least)
    if bounds and metric.most is not None:
        bounds[1] = min(bounds[1], metric.most)
    return Score(value=value_of(metric, estimate), interval=bounds)


def difference(metric: MetricInfo, one: Estimate, other: Estimate, alpha: float) -> Difference:
    """`alpha` is the Bonferroni-adjusted significance level."""
    unseen = 0.0 if metric.is_next_token else _unseen_variance(metric, one, other)
    if metric.scale == "absolute":
        bounds = absolute_difference_interval(one, other, alpha, unseen)
    elif metric.scale == "log":
        bounds = _exponential(one).minus(_exponential(other)).interval(alpha)
    else:
        bounds = one.minus(other).interval(alpha, unseen)
    if bounds:
        bounds = [max(bounds[0], -metric.widest_difference), min(bounds[1], metric.widest_difference)]
    gap = value_of(metric, one) - value_of(metric, other)
    significant = bounds is not None and (bounds[0] > _ROUNDING or bounds[1] < -_ROUNDING)
    return Difference(difference=gap, interval=bounds, confidence=1 - alpha, significant=significant)


def _unseen_variance(metric: MetricInfo, one: Estimate, other: Estimate) -> float:
    """Coupled settings tie on most prompts, and the few on which they part say too little about how often they would.

    So this supposes two more prompts, one won by each, as Bonett and Price (2012) do for shares. They count as far as
    the settings tie. In other metrics their gap is that of two unrelated prompts.
    """
    prompts = len(one.without)
    if prompts < 2 or not np.isfinite([one.without, other.without]).all():
        return 0.0
    squared_gap = 1.0 if metric.scale == "share" else prompts * (one.variance + other.variance)
    tied_share = 1 - one.minus(other).nonzero_prompts / prompts
    return 2 * tied_share * squared_gap / prompts**2


def _exponential(log: Estimate) -> Estimate:
    """A difference of perplexities varies with their size, and not only with their ratio."""
    return Estimate(math.exp(log.value), np.exp(log.without))


def lead_difference(metric: MetricInfo, one: Estimate, other: Estimate, settings: int) -> Difference:
    """By the metric that decides. Any setting might have led, so the level is adjusted for all pairs of `settings`."""
    test = difference(metric, one, other, ALPHA / max(math.comb(settings, 2), 1))
    if test.significant and one.minus(other).nonzero_prompts < _FEWEST:
        return test.model_copy(update={"interval": None, "significant": False})
    return test


def ranked(metric: MetricInfo, candidates: Mapping[str, Candidate]) -> list[str]:
    """Best first. Those that are barred, or lack the metric, come last."""

    def badness(name: str) -> tuple[bool, bool, float]:
        estimate, is_barred, _ = candidates[name]
        return estimate is None, is_barred, -metric.better * value_of(metric, estimate) if estimate else 0

    return sorted(candidates, key=badness)


def decide(
    key: str, metric: MetricInfo, candidates: Mapping[str, Candidate], count: int, tried: int = 0, unit: str = "prompts"
) -> Verdict:
    """On `count` prompts or blocks. Candidates chosen from `tried` settings are tested as if all took part."""
    estimates = {name: estimate for name in ranked(metric, candidates) if (estimate := candidates[name].estimate)}
    verdict = Verdict(lead=key, barred=[name for name, candidate in candidates.items() if candidate.is_barred])
    verdict.best = next((name for name in estimates if name not in verdict.barred), None)
    if verdict.best is None:
        return verdict
    best = estimates.pop(verdict.best)
    settings = max(len(candidates), tried)
    verdict.tests = {name: _test(metric, estimate, best, settings, count) for name, estimate in estimates.items()}
    verdict.warnings = _reasons_to_withhold(metric, candidates, verdict.best)
    verdict.is_withheld = bool(verdict.warnings)
    if verdict.is_withheld or not verdict.not_significantly_worse:
        return verdict
    runner_up = verdict.not_significantly_worse[0]
    needed = verdict.tests[runner_up].prompts_needed
    if needed or count < _FEWEST:
        advice = f"If their gap is real, about {needed:,} would." if needed else f"It takes at least {_FEWEST}."
        message = f"Too few {unit} ({count:,}) to separate {verdict.best} from {runner_up} by {metric.label}. {advice}"
        verdict.warnings.append(Caveat(kind="too_few_prompts", message=message))
    return verdict


def _reasons_to_withhold(metric: MetricInfo, candidates: Mapping[str, Candidate], best: str) -> list[Caveat]:
    extremes = {
        name: candidate.extremes or (candidate.estimate, candidate.estimate) for name, candidate in candidates.items()
    }
    reasons = []
    worst_case, _ = extremes.pop(best)
    estimate = candidates[best].estimate
    assert estimate and worst_case
    if metric.group == "task" and metric.better > 0 and estimate.value == 0:
        reasons.append(Caveat(kind="none_right", message=f"No system was right: every {metric.label} is 0."))
    if not any(candidate.extremes for candidate in candidates.values()):
        return reasons
    rivals = {name: at_best.value for name, (_, at_best) in extremes.items() if at_best}
    rival = max(rivals, key=rivals.__getitem__, default=None)
    if rival and rivals[rival] > worst_case.value + _ROUNDING:
        if metric.group == "referee":
            cause = "replies of the referee that could not be read. Raise its `max-new-tokens`, or choose another"
        else:
            cause = "samples that failed, or were cut off before an answer by `max-new-tokens` or the model's context"
        reach = (
            f"{rival} could reach {metric.show(rivals[rival])}, and {best} is sure of {metric.show(worst_case.value)}"
        )
        reasons.append(Caveat(kind="undecided", message=f"No leader is named: {reach}. It depends on {cause}."))
    return reasons


def _test(metric: MetricInfo, estimate: Estimate, best: Estimate, settings: int, prompts: int) -> LeaderTest:
    test = LeaderTest(**lead_difference(metric, estimate, best, settings).model_dump())
    alpha = 1 - test.confidence
    gap = test.difference or 0
    bounds = difference(metric, estimate, best, alpha).interval
    if bounds and abs(gap) > _ROUNDING and not test.significant:
        bound_towards_zero = bounds[1] if gap < 0 else bounds[0]
        error = abs(gap - bound_towards_zero) / critical_t(alpha, len(best.without) - 1)
        factor_for_power = (error * (critical_z(alpha) + ndtri(_POWER)) / gap) ** 2
        factor_for_fewest = _FEWEST / max(estimate.minus(best).nonzero_prompts, 1)
        needed = prompts * max(factor_for_power, factor_for_fewest, 1.5)
        test.prompts_needed = math.ceil(float(f"{needed:.2g}"))
    return test


def is_equal_support(support: float, other: float) -> bool:
    return abs(math.log(support / other)) <= math.log1p(SUPPORT_TOLERANCE)


def equal_support_group(settings: Sequence[SettingResult], baseline: str) -> list[str]:
    """Next-token metrics move with the support, so they compare only decoders that keep as many tokens.

    These are the settings at the baseline's support or, if it stands alone, the most that share one.
    """
    supports = {setting.name: setting.value("support_mean") or 1 for setting in settings}

    def near(centre: float) -> list[str]:
        return [name for name, support in supports.items() if is_equal_support(support, centre)]

    at_baseline = near(supports[baseline])
    return at_baseline if len(at_baseline) > 1 else max(at_baseline, *map(near, supports.values()), key=len)
