"""From block scores to the rows of a results table."""

import math
from typing import Any

import numpy as np

from sparsetext.evaluation.scoring import Scores
from sparsetext.metrics.bootstrap import interval, resampled_means
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.metrics.perplexity import best_epsilon, surprisals
from sparsetext.metrics.tokens import COLUMNS, REP, WINDOWS, WREP

_KEYS = tuple(REAL_TEXT)
_PERPLEXITY = _KEYS.index("epsilon_perplexity")


def summarise(
    scores: Scores, epsilon: float | None = None, baseline: int | None = None, per_block: bool = False
) -> list[dict[str, Any]]:
    """A row per decoder. With a `baseline` among them, rows also get intervals and paired differences from it."""
    tokens = _block_tokens(scores)
    summaries = [_summarise_one(scores, index, tokens, epsilon) for index in range(len(scores.decoders))]
    rows = [row for row, _ in summaries]
    for row, sums in summaries if per_block else ():
        columns = ([float(f"{value:.7g}") if math.isfinite(value) else None for value in column] for column in sums.T)
        row["block_sums"] = {"tokens": tokens.tolist(), **dict(zip(_KEYS, columns, strict=True))}
    if baseline is None:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        resampled = resampled_means(np.stack([sums for _, sums in summaries], 1), tokens)  # [resamples, rows, keys]
        resampled[..., _PERPLEXITY] = np.exp(resampled[..., _PERPLEXITY])
        if len(tokens) < 2:
            resampled[:] = math.nan
        gaps = resampled - resampled[:, baseline, None]
    for index, row in enumerate(rows):
        row["intervals"] = {key: interval(resampled[:, index, column]) for column, key in enumerate(_KEYS)}
        if index != baseline:
            row["differences"] = {
                key: _difference(row[key], rows[baseline][key], gaps[:, index, column])
                for column, key in enumerate(_KEYS)
            }
    return rows


def human_row(scores: Scores) -> dict[str, Any]:
    """How often the text itself repeats a recent token."""
    tokens = _block_tokens(scores)
    sums = np.stack([block.human_repeats for block in scores.blocks])
    means = sums.sum(0) / tokens.sum()
    return {
        "rep": float(means.mean()),
        "rep_by_window": dict(zip(map(str, WINDOWS), means.tolist(), strict=True)),
        "intervals": {"rep": interval(resampled_means(sums.mean(1), tokens)) if len(tokens) > 1 else None},
    }


def _block_tokens(scores: Scores) -> np.ndarray:
    return np.array([block.true.shape[1] for block in scores.blocks])


def _summarise_one(
    scores: Scores, index: int, tokens: np.ndarray, epsilon: float | None
) -> tuple[dict[str, Any], np.ndarray]:
    """The row, and its block sums [blocks, _KEYS], where perplexity is still a log."""
    decoder, counts = scores.decoders[index], scores.support_counts[index]
    vocabulary = len(counts) - 1
    true = np.concatenate([block.true[index] for block in scores.blocks])
    epsilon = best_epsilon(true, vocabulary) if epsilon is None else epsilon
    sums = dict(zip(COLUMNS, np.stack([block.sums[index] for block in scores.blocks], 1), strict=True))
    sums["epsilon_perplexity"] = np.add.reduceat(surprisals(true, epsilon, vocabulary), tokens.cumsum() - tokens)
    sums["rep"], sums["wrep"] = (np.mean([sums[key] for key in keys], 0) for keys in (REP, WREP))
    means = {key: float(values.sum() / len(true)) for key, values in sums.items()}
    middle = np.searchsorted(counts.cumsum(), [(len(true) + 1) // 2, len(true) // 2 + 1])
    row = {
        "decoder": decoder.spec,
        "family": decoder.family,
        **{key: means[key] for key in _KEYS},
        "epsilon_perplexity": _perplexity(means["epsilon_perplexity"]),
        "epsilon": epsilon,
        "perplexity": _perplexity(surprisals(true, 0, vocabulary).mean()),
        "support_median": float(middle.mean()),
        "rep_by_window": {str(window): means[key] for window, key in zip(WINDOWS, REP, strict=True)},
        "wrep_by_window": {str(window): means[key] for window, key in zip(WINDOWS, WREP, strict=True)},
        # Entry k counts supports from 2^k to 2^(k+1) - 1.
        "support_histogram": np.add.reduceat(counts, 2 ** np.arange(vocabulary.bit_length())).tolist(),
    }
    return row, np.stack([sums[key] for key in _KEYS], 1)


def _perplexity(mean_surprisal: float) -> float | None:
    return math.exp(mean_surprisal) if math.isfinite(mean_surprisal) else None


def _difference(value: float | None, base: float | None, resampled: np.ndarray) -> dict[str, Any]:
    bounds = interval(resampled)
    return {
        "difference": None if value is None or base is None else value - base,
        "interval": bounds,
        # A gap of one rounding error is consistent across blocks, but is not a finding.
        "significant": bool(bounds and (bounds[0] > 1e-7 or bounds[1] < -1e-7)),
    }
