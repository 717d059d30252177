"""HUSE (Hashimoto, Zhang and Liang, 2019): can ratings and a system's probability tell its texts from true ones?"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.spatial import KDTree

from sparsetext.common.errors import InputError

NEIGHBOURS = 16
_ROUNDING = 1e-9  # mean ratings tie often, and rounding must not split a tie


class Huse(TypedDict):
    huse: float | None
    quality: float
    diversity: float | None


def huse(ratings: Sequence[float], log_probs_per_word: Sequence[float] | None, generated: Sequence[bool]) -> Huse:
    """From each text's mean rating, its log-probability per word under the system, and whether the system wrote it.

    About 1 means that the two groups cannot be told apart, and 0 that they always can. A system with no probability
    passes None, and gets only "quality".
    """
    given = [generated, ratings] if log_probs_per_word is None else [generated, ratings, log_probs_per_word]
    try:
        columns = np.array([np.asarray(column, float) for column in given])
    except (TypeError, ValueError):
        columns = np.empty(0)
    if columns.ndim != 2 or not np.isin(columns[0], (0, 1)).all():
        raise InputError("huse takes one number for each text in each sequence, and True or False in `generated`.")
    labels, features = columns[0] == 1, columns[1:].T
    if not np.isfinite(features).all():
        raise InputError("huse takes finite numbers. For a sparse system, give ε-smoothed log-probabilities.")
    if 2 * labels.sum() != len(labels) or len(labels) <= NEIGHBOURS:
        raise InputError(
            f"huse needs as many true texts as generated ones, and more than {NEIGHBOURS} in all. "
            f"It got {(~labels).sum()} and {labels.sum()}."
        )
    return huse_of(features, labels)


def huse_of(features: np.ndarray, generated: np.ndarray, neighbours: int = NEIGHBOURS) -> Huse:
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
    for_generated, for_true = (
        KDTree(points[group]).query_ball_point(points, reach, return_length=True) - group
        for group in (generated, ~generated)
    )
    return 2 * float(np.mean((for_generated > for_true) != generated))
