"""What a family of decoders is worth when only so many of its settings may be tried.

The best of many settings looks good by luck. So it is chosen on one half of the prompts and scored on the other.
"""

from collections.abc import Mapping, Sequence
from math import comb

import numpy as np

from sparsetext.studies.result import BudgetFamily, BudgetPoint, Caveat, EqualBudget, MetricInfo, SettingResult
from sparsetext.studies.statistics.estimates import Estimate
from sparsetext.studies.statistics.verdict import Candidate, decide, ranked, score

_FEWEST_PROMPTS = 4  # each half must outlast the loss of one
_SPLITS = 100
_GROUPS = 50  # of prompts, each left out in turn for the interval


def equal_budget(
    key: str,
    metric: MetricInfo,
    candidates: Mapping[str, Candidate],
    families: Mapping[str, Sequence[SettingResult]],
    prompts: int,
) -> EqualBudget | None:
    """The verdict between families. None where no family had a choice, or the prompts are too few to halve."""
    measured = {name: each for name, each in candidates.items() if each.estimate and each.estimate.interval()}
    families = {name: members for name, members in families.items() if any(m.name in measured for m in members)}
    if len(families) < 2 or max(map(len, families.values())) < 2:
        return None
    groups = {len(each.estimate.without) for each in measured.values() if each.estimate}
    if len(groups) > 1 or min(groups) < _FEWEST_PROMPTS:
        return None

    # A setting that failed still costs its family a try, and counts as the worst of all.
    usable = {name: each for name, each in measured.items() if not each.is_barred}
    worst = measured[ranked(metric, {name: Candidate(each.estimate) for name, each in measured.items()})[-1]]
    # Greedy decoding and given texts have nothing to tune.
    sizes = {name: len(members) for name, members in families.items() if members[0].family not in (None, "greedy")}
    smallest = min(sizes, key=sizes.__getitem__)
    budget = sizes[smallest]
    is_absolute = metric.scale == "absolute"
    plain = metric.model_copy(update={"scale": "plain"}) if is_absolute else metric

    at_budget = {}
    described = []
    for name, members in families.items():
        tried = [usable.get(member.name, worst) for member in members]
        curve = best_of_curve([each.estimate for each in tried if each.estimate], metric.better, is_absolute)
        is_barred = all(candidates[member.name].is_barred for member in members)
        at_budget[name] = Candidate(curve[:budget][-1], is_barred, _extremes(tried, budget))
        scores = [score(plain, estimate) for estimate in curve]
        points = [BudgetPoint(settings=n, value=s.value or 0, interval=s.interval) for n, s in enumerate(scores, 1)]
        rows = [member.name for member in members]
        described.append(BudgetFamily(name=name, family=members[0].family, rows=rows, curve=points))

    verdict = decide(key, plain, at_budget, prompts)
    if budget < max(sizes.values()):
        message = (
            f"The families have up to {max(sizes.values())} settings, and are compared at {budget}, as "
            f"{smallest} has no more."
        )
        verdict.warnings.append(Caveat(kind="unequal_budget", message=message))
    return EqualBudget(verdict=verdict, settings=budget, families=described)


def _extremes(tried: Sequence[Candidate], budget: int) -> tuple[Estimate, Estimate] | None:
    if not any(each.extremes for each in tried):
        return None
    pairs = [each.extremes or (each.estimate, each.estimate) for each in tried if each.estimate]
    at_worst, at_best = (best_of_curve(side, better=1)[:budget][-1] for side in zip(*pairs, strict=True))
    return at_worst, at_best


def best_of_curve(settings: Sequence[Estimate], better: int, is_absolute: bool = False) -> list[Estimate]:
    """The value of the best of 1, 2, ... settings, drawn from these.

    Curves over the same prompts see the same halves, so they pair. The intervals include the luck of the choice.
    """
    from scipy.stats import rankdata  # slow to import

    count = len(settings)
    prompts = len(settings[0].without)
    # What each prompt adds to the metric. For a mean this is the prompt's own value; for others it is a linearisation.
    shares = np.array([each.value + (prompts - 1) * (each.without.mean() - each.without) for each in settings]).T
    halves = _halves_without_each_group(shares)
    halves = np.abs(halves) if is_absolute else halves
    merits = better * halves[:, :, ::-1].round(10)  # of the other half; rounding must not break a tie
    first, last = (rankdata(-merits, method, axis=-1) for method in ("min", "max"))
    curve = []
    for drawn in range(1, count + 1):
        # The chance that a draw misses the best so many. Tied settings share their chance of being chosen.
        misses = np.array([comb(count - best, drawn) / comb(count, drawn) for best in range(count + 1)])
        chosen = (misses[first - 1] - misses[last]) / (last - first + 1)
        whole, *without = (chosen * halves).sum(-1).mean((1, 2))
        curve.append(Estimate(float(whole), np.array(without)))
    return curve


def _halves_without_each_group(shares: np.ndarray) -> np.ndarray:
    """Means of [prompts, settings], as [1 + groups, splits, 2, settings]. The first leaves no group out."""
    random = np.random.default_rng(0)
    groups = np.array_split(random.permutation(len(shares)), min(len(shares), _GROUPS))
    sums = np.array([shares[group].sum(0) for group in groups])
    sizes = np.array([len(group) for group in groups])
    first = random.permuted(np.tile(np.arange(len(groups)) % 2, (_SPLITS, 1)), axis=1)
    kept = np.vstack([np.ones(len(groups)), 1 - np.eye(len(groups))])
    members = kept[:, None, None] * np.stack([first, 1 - first], 1)
    return members @ sums / (members @ sizes)[..., None]
