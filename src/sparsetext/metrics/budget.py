"""What a family of decoders is worth when only so many of its settings may be tried.

The best of many settings looks good by luck. So it is chosen on one half of the prompts and scored on the other.
"""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy.stats import rankdata

from sparsetext.metrics.jackknife import Estimate

FEWEST_PROMPTS = 4  # each half must outlast the loss of one
_SPLITS = 100
_GROUPS = 50  # of prompts, each left out in turn for the interval


def best_of_curve(settings: Sequence[Estimate], better: int, by_size: bool = False) -> list[Estimate]:
    """The figure of the best of 1, 2, ... settings, drawn from these. `by_size` drops its sign.

    Curves over the same prompts see the same halves, so they pair. The intervals include the luck of the choice.
    """
    count, prompts = len(settings), len(settings[0].without)
    # What each prompt adds to the figure. For a mean this is the prompt's own value; for others it is a linearisation.
    shares = np.array([each.value + (prompts - 1) * (each.without.mean() - each.without) for each in settings]).T
    halves = _halves_without_each_group(shares)
    halves = np.abs(halves) if by_size else halves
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
    sums, sizes = np.array([shares[group].sum(0) for group in groups]), np.array(list(map(len, groups)))
    first = random.permuted(np.tile(np.arange(len(groups)) % 2, (_SPLITS, 1)), axis=1)
    kept = np.vstack([np.ones(len(groups)), 1 - np.eye(len(groups))])
    members = kept[:, None, None] * np.stack([first, 1 - first], 1)
    return members @ sums / (members @ sizes)[..., None]
