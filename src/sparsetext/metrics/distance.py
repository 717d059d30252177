"""The Wasserstein-1 distance between the scores of a row's texts and of the true ones."""

import math

import numpy as np

from sparsetext.metrics.jackknife import Estimate, mean_of

_GROUPS = 128  # of prompts that are left out together, so that time grows in step with the prompts
_HALVINGS = 64
# Chance adds more to some samples than to the mean one. With this factor, intervals cover about 95% in simulation,
# also at a true distance of 0.
_MORE_THAN_USUAL = 1.3


def wasserstein(scores: np.ndarray, true: np.ndarray, seeds: int) -> Estimate:
    """Of [prompts, its seeds] from [prompts]. More texts lie nearer by chance, so `seeds` are taken at a time."""
    own = scores.shape[1]
    parts = [scores.take(range(first, first + seeds), 1, mode="wrap") for first in range(0, own, seeds)]
    found, chance = mean_of([_between(part, true) for part in parts]), by_chance(true, seeds)
    # Noise adds to a distance as one side of a right triangle adds to the other.
    noise = _MORE_THAN_USUAL * chance.value if chance else 0
    return found._replace(bias=found.value - math.sqrt(max(found.value**2 - noise**2, 0)))


def by_chance(true: np.ndarray, seeds: int) -> Estimate | None:
    """The distance of two random halves of the true texts, scaled to that of all of them from a row with `seeds`."""
    count, half = len(true), len(true) // 2
    if not half:
        return None
    shuffled = np.random.default_rng(0).permuted(np.tile(true, (_HALVINGS, 1)), axis=1)
    apart = np.abs(np.sort(shuffled[:, :half]) - np.sort(shuffled[:, half : 2 * half])).mean()
    value = float(apart) * math.sqrt((1 + 1 / seeds) * half / (2 * count))
    # It is in proportion to the spread of the true scores, and as uncertain.
    spread = np.abs(true - np.median(true))
    return Estimate(value, value * (spread.sum() - spread) / (count - 1) / (spread.mean() or 1))


def _between(scores: np.ndarray, true: np.ndarray) -> Estimate:
    """The area between the two cumulative distributions."""
    count, seeds = scores.shape
    points = np.column_stack([scores, true]).ravel()
    order = points.argsort()
    widths, steps = np.diff(points[order]), np.tile([1 / seeds] * seeds + [-1], count)[order]
    groups = order // (seeds + 1) % _GROUPS

    def area(kept: np.ndarray) -> float:
        prompts = kept.sum() / (seeds + 1)
        return float(np.abs((steps * kept).cumsum()[:-1]) @ widths / prompts) if prompts else math.nan

    return Estimate(area(groups >= 0), np.array([area(groups != group) for group in range(min(count, _GROUPS))]))
