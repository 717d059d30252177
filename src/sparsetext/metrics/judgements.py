"""Figures from people's answers. Their intervals allow for other raters and for other prompts."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from sparsetext.metrics.huse import NEIGHBOURS, huse_of
from sparsetext.metrics.jackknife import RISK

_HALVES = 200
Figures = dict[str, float]


class Judgements(NamedTuple):
    """One entry in each for every answer. Raters and prompts are numbers."""

    raters: np.ndarray
    prompts: np.ndarray
    values: np.ndarray
    on_generated: np.ndarray

    def only(self, kept: np.ndarray) -> "Judgements":
        return Judgements(*(column[kept] for column in self))


def crossed(
    figures_of: Callable[[Judgements, float], Figures], answers: Judgements
) -> tuple[Figures, dict[str, list[float] | None]]:
    """The figures and their intervals. `figures_of` is also told what share of the prompts it has.

    They vary between random halves of the raters, and between halves of the prompts. A bootstrap would make a text
    its own neighbour in HUSE. The noise of single answers counts in both, so the intervals err on the wide side.
    """
    figures, random = figures_of(answers, 1), np.random.default_rng(0)
    squares = dict.fromkeys(figures, 0.0)
    for owners in answers.raters, answers.prompts:
        members = np.unique(owners)
        count, half = len(members), (len(members) + 1) // 2
        share = half / count if owners is answers.prompts else 1
        picks = (np.isin(owners, random.choice(members, half, replace=False)) for _ in range(_HALVES))
        again = [found for kept in picks if (found := figures_of(answers.only(kept), share))]
        for key in figures:
            variance = np.var([found[key] for found in again]) * half / (count - half) if again else math.nan
            squares[key] += variance * float(student.isf(RISK / 2, count - 1)) ** 2
    margins = {key: math.sqrt(square) for key, square in squares.items()}
    return figures, {k: None if math.isnan(m) else [figures[k] - m, figures[k] + m] for k, m in margins.items()}


def rated_pairs(answers: Judgements, least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The prompts whose true and generated texts each have `least` ratings, and their means, [prompts, 2]."""
    cells, size = 2 * answers.prompts + answers.on_generated, 2 * (answers.prompts.max(initial=0) + 1)
    counts, sums = (np.bincount(cells, weights, size).reshape(-1, 2) for weights in (None, answers.values))
    prompts = np.flatnonzero((counts >= least).all(1))
    return prompts, sums[prompts] / counts[prompts]


def huse_figures(answers: Judgements, share: float, log_probs: Mapping[int, list[float]] | None) -> Figures:
    """`log_probs` are per word, of each prompt's true and generated text."""
    (prompts, means), neighbours = rated_pairs(answers), round(NEIGHBOURS * share)
    if means.size <= neighbours:
        return {}
    columns = [means] if log_probs is None else [means, np.array([log_probs[prompt] for prompt in prompts])]
    found = huse_of(np.stack(columns, -1).reshape(means.size, -1), np.tile([False, True], len(means)), neighbours)
    named = {"huse": found["huse"], "huse_q": found["quality"], "huse_d": found["diversity"]}
    return {key: value for key, value in named.items() if value is not None}


def agreement(counts: np.ndarray, is_ordered: bool) -> float | None:
    """Krippendorff's α, from how often each item got each answer."""
    import krippendorff

    counts = counts[counts.sum(1) > 1]
    if len(counts) < 2 or np.count_nonzero(counts.sum(0)) < 2:
        return None
    return float(krippendorff.alpha(value_counts=counts, level_of_measurement="ordinal" if is_ordered else "nominal"))
