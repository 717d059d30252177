"""The rules that the recipes state, applied to their results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.lab import Result
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.statistics.estimates import ALPHA, ratio
from sparsetext.studies.statistics.verdict import difference

PPL = "epsilon_perplexity"
METRICS = {key: metric.info for key, metric in all_metrics().items()}
_NEXT_TOKEN = [key for key, metric in METRICS.items() if metric.is_next_token]
_FREE = 1.01


class Seeds(NamedTuple):
    """One decoder's rows on the models of each training seed."""

    rows: Sequence[Result]

    @property
    def mean(self) -> Result:
        """A row of its own, whose blocks can be paired. Perplexities are averaged as logarithms."""
        tokens = self.rows[0]["block_sums"]["tokens"]
        sums = {key: np.mean([row["block_sums"][key] for row in self.rows], 0) for key in _NEXT_TOKEN}
        means = {key: float(sums[key].sum() / sum(tokens)) for key in _NEXT_TOKEN}
        block_sums = {"tokens": tokens, **sums}
        return {**means, PPL: math.exp(means[PPL]), "decoder": self.rows[0]["decoder"], "block_sums": block_sums}

    @property
    def spread(self) -> float:
        return float(np.ptp([row[PPL] for row in self.rows]))

    def changes(self, base: "Seeds") -> list[float]:
        return [row[PPL] / other[PPL] - 1 for row, other in zip(self.rows, base.rows, strict=True)]


def paired_interval(row: Result, base: Result, key: str = PPL) -> list[float]:
    """Of the difference in a metric between rows of two runs, which scored the same blocks and kept their sums."""
    ours, theirs = row["block_sums"], base["block_sums"]
    assert ours["tokens"] == theirs["tokens"]
    one, other = (ratio(np.array(sums[key], float), np.array(sums["tokens"])) for sums in (ours, theirs))
    assert one and other
    bounds = difference(METRICS[key], one, other, ALPHA).interval
    assert bounds
    return bounds


def is_free(arm: Seeds, rival: Seeds) -> bool:
    return 1 + max(arm.changes(rival)) <= _FREE


def training_adds_quality(trained: Seeds, decoded: Seeds) -> bool:
    return all(
        paired_interval(row, base)[1] < 0 and base[PPL] - row[PPL] > max(trained.spread, decoded.spread)
        for row, base in zip(trained.rows, decoded.rows, strict=True)
    )


def on_curve(row: Result, curve: Sequence[Result], key: str) -> float:
    """The curve's value at the row's self-BLEU, or that of its nearer end."""
    places, values = zip(*sorted((point["self_bleu"], point[key]) for point in curve), strict=True)
    return float(np.interp(row["self_bleu"], places, values))


def helps_against_dullness(row: Result, plain: Sequence[Result]) -> bool:
    return row["intervals"]["quality"][0] > on_curve(row, plain, "quality")


def misordered(rated: Result, key: str, better: int = 1) -> list[tuple[str, str]]:
    """The clear pairs of a rated set that the metric does not order as people did."""
    values = {name: better * scores[key] for name, scores in rated["systems"].items()}
    return [(one, other) for one, other in rated["clear_pairs"] if values[one] <= values[other]]
