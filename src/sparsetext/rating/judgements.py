"""Metrics from people's answers, with intervals that allow for other raters and for other prompts.

HUSE (Hashimoto, Zhang and Liang, 2019) asks whether ratings and a system's probability tell its texts from references.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.spatial import KDTree

from sparsetext.common.errors import InputError
from sparsetext.studies.statistics.estimates import ALPHA, critical_t
from sparsetext.studies.statistics.proportions import share_interval, wilson_interval

NEIGHBOURS = 16
_ROUNDING = 1e-9  # mean ratings tie often, and rounding must not split a tie
_HALVES = 100
_RANGES = {"huse": (0, 2), "huse_q": (0, 2), "huse_d": (-1, 3)}
Values = dict[str, float]  # by metric
LogProbs = Mapping[int, list[float]] | None  # per word, of each prompt's reference and generated text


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


class Huse(TypedDict):
    huse: float | None
    quality: float
    diversity: float | None


def huse(ratings: Sequence[float], log_probs_per_word: Sequence[float] | None, generated: Sequence[bool]) -> Huse:
    """From each text's mean rating, its log-probability per word under the system, and whether the system wrote it.

    About 1 means that the two groups are indistinguishable, and 0 that they never are. A system with no probability
    passes None, and gets only "quality".
    """
    given = [generated, ratings] if log_probs_per_word is None else [generated, ratings, log_probs_per_word]
    try:
        columns = np.array([np.asarray(column, float) for column in given])
    except (TypeError, ValueError):
        columns = np.empty(0)
    if columns.ndim != 2 or not np.isin(columns[0], (0, 1)).all():
        raise InputError("huse takes one number for each text in each sequence, and True or False in `generated`.")
    labels = columns[0] == 1
    features = columns[1:].T
    if not np.isfinite(features).all():
        raise InputError("huse takes finite numbers. For a sparse system, give ε-smoothed log-probabilities.")
    if 2 * labels.sum() != len(labels) or len(labels) <= NEIGHBOURS:
        raise InputError(
            f"huse needs as many references as generated ones, and more than {NEIGHBOURS} in all. "
            f"It got {(~labels).sum()} and {labels.sum()}."
        )
    return _huse_of(features, labels)


def _huse_of(features: np.ndarray, generated: np.ndarray, neighbours: int = NEIGHBOURS) -> Huse:
    """The first feature is the rating."""
    spread = np.where(np.ptp(features, 0) > 0, features.std(0), 1)
    scaled = (features - features.mean(0)) / spread
    quality = _twice_the_error(scaled[:, :1], generated, neighbours)
    if features.shape[1] == 1:
        return {"huse": None, "quality": quality, "diversity": None}
    both = _twice_the_error(scaled, generated, neighbours)
    return {"huse": both, "quality": quality, "diversity": 1 + both - quality}


def _twice_the_error(points: np.ndarray, generated: np.ndarray, neighbours: int) -> float:
    reach = KDTree(points).query(points, [neighbours + 1])[0][:, 0] + _ROUNDING  # the nearest is the text itself
    for_generated, for_reference = (
        KDTree(points[group]).query_ball_point(points, reach, return_length=True) - group
        for group in (generated, ~generated)
    )
    return 2 * float(np.mean((for_generated > for_reference) != generated))


def huse_with_intervals(answers: Judgements, log_probs: LogProbs) -> tuple[Values, dict[str, list[float]]]:
    """The margins come from random halves, since a bootstrap would make a text its own neighbour."""
    values = _huse_values(answers, log_probs)
    prompts = len(np.unique(answers.prompts))
    of_prompts, of_raters, of_answers = (
        _squared_margins(answers, owners, log_probs)
        for owners in (answers.prompts, answers.raters, np.arange(len(answers.values)))
    )
    intervals = {}
    for key, value in values.items():
        least, most = _RANGES[key]
        # Halves of the raters also vary by the noise of single answers, which halves of the prompts already hold.
        margin = math.sqrt(of_prompts[key] + max(of_raters[key] - of_answers[key], 0))
        bounds = wilson_interval((value - least) / (most - least), margin / (most - least), 2 * prompts, prompts)
        intervals[key] = [least + (most - least) * bound for bound in bounds]
    return values, intervals


def rated_pairs(answers: Judgements, least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The prompts whose reference and generated text each have `least` ratings, and their means, [prompts, 2]."""
    cells = 2 * answers.prompts + answers.on_generated
    size = 2 * (answers.prompts.max(initial=0) + 1)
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


def _squared_margins(answers: Judgements, owners: np.ndarray, log_probs: LogProbs) -> Values:
    """From how the metrics vary between random halves of those who own the answers."""
    members = np.unique(owners)
    half = (len(members) + 1) // 2
    neighbours = round(NEIGHBOURS * half / len(members)) if owners is answers.prompts else NEIGHBOURS
    random = np.random.default_rng(0)
    halves = (answers.only(np.isin(owners, random.choice(members, half, replace=False))) for _ in range(_HALVES))
    repeats = [_huse_values(each, log_probs, neighbours) for each in halves]
    scale = half / (len(members) - half) * critical_t(ALPHA, len(members) - 1) ** 2
    by_metric = {key: [values[key] for values in repeats if key in values] for key in _RANGES}
    return {key: scale * float(np.var(by_metric[key] or _RANGES[key])) for key in _RANGES}


def _huse_values(answers: Judgements, log_probs: LogProbs, neighbours: int = NEIGHBOURS) -> Values:
    prompts, means = rated_pairs(answers)
    if means.size <= neighbours:
        return {}
    columns = [means] if log_probs is None else [means, np.array([log_probs[prompt] for prompt in prompts])]
    scores = _huse_of(np.stack(columns, -1).reshape(means.size, -1), np.tile([False, True], len(means)), neighbours)
    named = {"huse": scores["huse"], "huse_q": scores["quality"], "huse_d": scores["diversity"]}
    return {key: value for key, value in named.items() if value is not None}
