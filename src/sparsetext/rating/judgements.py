"""Figures from people's answers. Their intervals allow for other raters and for other prompts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sparsetext.rating.huse import NEIGHBOURS, huse_of
from sparsetext.studies.statistics.estimates import ALPHA, critical_t
from sparsetext.studies.statistics.proportions import share_interval, wilson_interval

_HALVES = 100
_RANGES = {"huse": (0, 2), "huse_q": (0, 2), "huse_d": (-1, 3)}
Figures = dict[str, float]
LogProbs = Mapping[int, list[float]] | None  # per word, of each prompt's true and generated text


class Judgements(NamedTuple):
    """One entry in each for every answer. Raters and prompts are numbers."""

    raters: np.ndarray
    prompts: np.ndarray
    values: np.ndarray
    on_generated: np.ndarray

    def only(self, kept: np.ndarray) -> "Judgements":
        return Judgements(*(column[kept] for column in self))


def mean_with_interval(answers: Judgements, least: float, most: float) -> tuple[float, list[float]]:
    """Of answers on a scale from `least` to `most`."""
    bounds = share_interval((answers.values - least) / (most - least), answers.raters, answers.prompts)
    return float(answers.values.mean()), [least + (most - least) * bound for bound in bounds]


def huse_with_intervals(answers: Judgements, log_probs: LogProbs) -> tuple[Figures, dict[str, list[float]]]:
    """The margins come from random halves, since a bootstrap would make a text its own neighbour."""
    figures, prompts = _huse(answers, log_probs), len(np.unique(answers.prompts))
    of_prompts, of_raters, of_answers = (
        _squared_margins(answers, owners, log_probs)
        for owners in (answers.prompts, answers.raters, np.arange(len(answers.values)))
    )
    intervals = {}
    for key, value in figures.items():
        least, most = _RANGES[key]
        # Halves of the raters also vary by the noise of single answers, which halves of the prompts already hold.
        margin = math.sqrt(of_prompts[key] + max(of_raters[key] - of_answers[key], 0))
        bounds = wilson_interval((value - least) / (most - least), margin / (most - least), 2 * prompts, prompts)
        intervals[key] = [least + (most - least) * bound for bound in bounds]
    return figures, intervals


def rated_pairs(answers: Judgements, least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The prompts whose true and generated texts each have `least` ratings, and their means, [prompts, 2]."""
    cells, size = 2 * answers.prompts + answers.on_generated, 2 * (answers.prompts.max(initial=0) + 1)
    counts, sums = (np.bincount(cells, weights, size).reshape(-1, 2) for weights in (None, answers.values))
    prompts = np.flatnonzero((counts >= least).all(1))
    return prompts, sums[prompts] / counts[prompts]


def agreement(counts: np.ndarray, is_ordered: bool) -> float | None:
    """Krippendorff's α, from how often each item got each answer."""
    import krippendorff

    counts = counts[counts.sum(1) > 1]
    if len(counts) < 2 or np.count_nonzero(counts.sum(0)) < 2:
        return None
    return float(krippendorff.alpha(value_counts=counts, level_of_measurement="ordinal" if is_ordered else "nominal"))


def _squared_margins(answers: Judgements, owners: np.ndarray, log_probs: LogProbs) -> Figures:
    """From how the figures vary between random halves of those who own the answers."""
    members, random, again = np.unique(owners), np.random.default_rng(0), defaultdict[str, list[float]](list)
    count, half = len(members), (len(members) + 1) // 2
    neighbours = round(NEIGHBOURS * half / count) if owners is answers.prompts else NEIGHBOURS
    for _ in range(_HALVES):
        kept = np.isin(owners, random.choice(members, half, replace=False))
        for key, value in _huse(answers.only(kept), log_probs, neighbours).items():
            again[key].append(value)
    scale = half / (count - half) * critical_t(ALPHA, count - 1) ** 2
    return {key: scale * float(np.var(again[key] or _RANGES[key])) for key in _RANGES}


def _huse(answers: Judgements, log_probs: LogProbs, neighbours: int = NEIGHBOURS) -> Figures:
    prompts, means = rated_pairs(answers)
    if means.size <= neighbours:
        return {}
    columns = [means] if log_probs is None else [means, np.array([log_probs[prompt] for prompt in prompts])]
    found = huse_of(np.stack(columns, -1).reshape(means.size, -1), np.tile([False, True], len(means)), neighbours)
    named = {"huse": found["huse"], "huse_q": found["quality"], "huse_d": found["diversity"]}
    return {key: value for key, value in named.items() if value is not None}
