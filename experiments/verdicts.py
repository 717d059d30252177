"""The rules that the recipes state, applied to their results."""

from collections.abc import Sequence

import numpy as np

from experiments.lab import Result
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.statistics.estimates import ALPHA, ratio
from sparsetext.studies.statistics.verdict import difference

PPL = "epsilon_perplexity"
METRICS = {key: metric.info for key, metric in all_metrics().items()}


def paired_interval(row: Result, base: Result, key: str = PPL) -> list[float]:
    """Of the difference in a metric between rows of two runs, which scored the same blocks and kept their sums."""
    ours, theirs = row["block_sums"], base["block_sums"]
    assert ours["tokens"] == theirs["tokens"]
    one, other = (ratio(np.array(sums[key], float), np.array(sums["tokens"])) for sums in (ours, theirs))
    assert one and other
    bounds = difference(METRICS[key], one, other, ALPHA).interval
    assert bounds
    return bounds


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
