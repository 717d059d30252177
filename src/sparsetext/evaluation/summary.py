"""From block scores to the rows of a results table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparsetext.common.results import DecoderRow, Difference, HumanRow, Verdict
from sparsetext.evaluation.scoring import Scores
from sparsetext.metrics.bootstrap import interval, resampled_by_name, resampled_means
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.metrics.critical_values import critical_t
from sparsetext.metrics.equal_support import equal_group
from sparsetext.metrics.jackknife import RISK, Estimate, ratio
from sparsetext.metrics.perplexity import best_epsilon, surprisals
from sparsetext.metrics.reported import Estimates, excludes_zero
from sparsetext.metrics.tokens import REP, WINDOWS, WREP
from sparsetext.metrics.verdict import decide


def summarise(
    scores: Scores, epsilon: float | None = None, baseline: int | None = None, per_block: bool = False
) -> list[DecoderRow]:
    """A row per decoder. With a `baseline` among them, rows also get intervals and paired differences from it."""
    tokens = _block_tokens(scores)
    summaries = [_summarise_one(scores, index, tokens, epsilon) for index in range(len(scores.decoders))]
    rows = [row for row, _ in summaries]
    for row, sums in summaries if per_block else ():
        rounded = {key: [float(f"{x:.7g}") if math.isfinite(x) else None for x in sums[key]] for key in REAL_TEXT}
        row["block_sums"] = {"tokens": tokens.tolist(), **rounded}
    if baseline is None:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        by_key = {key: np.stack([sums[key] for _, sums in summaries], 1) for key in REAL_TEXT}
        resampled = resampled_by_name(by_key, tokens)  # each [resamples, rows]
        resampled["epsilon_perplexity"] = np.exp(resampled["epsilon_perplexity"])
        for means in resampled.values() if len(tokens) < 2 else ():
            means[:] = math.nan
        risk = RISK / max((len(rows) - 1) * len(resampled), 1)
        for index, row in enumerate(rows):
            row["intervals"] = {key: interval(means[:, index]) for key, means in resampled.items()}
            if index != baseline:
                gaps = {key: means[:, index] - means[:, baseline] for key, means in resampled.items()}
                row["differences"] = {k: _difference(row, rows[baseline], k, gaps[k], risk, len(tokens)) for k in gaps}
    return rows


def block_estimates(row: DecoderRow) -> Estimates:
    """Of a row that kept its sums."""
    sums = row["block_sums"]
    return {key: ratio(np.array(sums[key], float), np.array(sums["tokens"])) for key in REAL_TEXT}


def token_estimate(scores: Scores, index: int, key: str, epsilon: float | None = None) -> Estimate | None:
    tokens = _block_tokens(scores)
    return ratio(_summarise_one(scores, index, tokens, epsilon)[1][key], tokens)


def verdict_at_equal_support(
    scores: Scores, rows: Sequence[DecoderRow], baseline: str, epsilon: float | None
) -> Verdict:
    """By ε-perplexity, among the decoders that keep as many tokens. It is empty if no two do."""
    key, group = "epsilon_perplexity", equal_group({row["decoder"]: row["support_mean"] for row in rows}, baseline)
    if len(group) < 2:
        return {}
    estimates = {
        row["decoder"]: token_estimate(scores, index, key, epsilon) if row["epsilon_perplexity"] else None
        for index, row in enumerate(rows)
        if row["decoder"] in group
    }
    return decide(key, REAL_TEXT[key], estimates, len(scores.blocks), unit="blocks")


def human_row(scores: Scores) -> HumanRow:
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
) -> tuple[DecoderRow, dict[str, np.ndarray]]:
    """The row, and each figure's sum in every block, where perplexity is still a log."""
    decoder, counts = scores.decoders[index], scores.support_counts[index]
    vocabulary = len(counts) - 1
    true = np.concatenate([block.true[index] for block in scores.blocks])
    epsilon = best_epsilon(true, vocabulary) if epsilon is None else epsilon
    sums = {key: np.array([block.sums[key][index] for block in scores.blocks]) for key in scores.blocks[0].sums}
    sums["epsilon_perplexity"] = np.add.reduceat(surprisals(true, epsilon, vocabulary), tokens.cumsum() - tokens)
    sums["rep"], sums["wrep"] = (np.mean([sums[key] for key in keys], 0) for keys in (REP, WREP))
    means = {key: float(values.sum() / len(true)) for key, values in sums.items()}
    middle = np.searchsorted(counts.cumsum(), [(len(true) + 1) // 2, len(true) // 2 + 1])
    row: DecoderRow = {
        "decoder": decoder.spec,
        "family": decoder.family.name,
        "sparsemax_score": means["sparsemax_score"],
        "js": means["js"],
        "epsilon_perplexity": _perplexity(means["epsilon_perplexity"]),
        "coverage": means["coverage"],
        "accuracy": means["accuracy"],
        "support_mean": means["support_mean"],
        "rep": means["rep"],
        "wrep": means["wrep"],
        "epsilon": epsilon,
        "perplexity": _perplexity(surprisals(true, 0, vocabulary).mean()),
        "support_median": float(middle.mean()),
        "rep_by_window": {str(window): means[key] for window, key in zip(WINDOWS, REP, strict=True)},
        "wrep_by_window": {str(window): means[key] for window, key in zip(WINDOWS, WREP, strict=True)},
        "support_histogram": np.add.reduceat(counts, 2 ** np.arange(vocabulary.bit_length())).tolist(),
    }
    return row, sums


def _perplexity(mean_surprisal: float) -> float | None:
    return math.exp(mean_surprisal) if math.isfinite(mean_surprisal) else None


def _difference(
    row: Mapping[str, Any], base: Mapping[str, Any], key: str, resampled: np.ndarray, risk: float, blocks: int
) -> Difference:
    """The corrected `risk` lies too far out for percentiles of the resamples, so it is tested by their spread."""
    bounds, gap = interval(resampled), None if row[key] is None or base[key] is None else row[key] - base[key]
    significant = excludes_zero(bounds)
    margin = significant and critical_t(risk, blocks - 1) * resampled.std() * math.sqrt(blocks / (blocks - 1))
    return {
        "difference": gap,
        "interval": bounds,
        "significant": significant,
        "confidence": 1 - RISK,
        "significant_corrected": bool(significant and abs(gap or 0) > margin),
    }
