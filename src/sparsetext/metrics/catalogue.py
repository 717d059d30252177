"""What each metric is called, how it is printed and how to read it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError


class Metric(NamedTuple):
    label: str
    format: str
    reading: str
    better: int = 0  # 1 for higher, -1 for lower, 0 when neither is simply better

    def show(self, value: float | None) -> str:
        return "–" if value is None else format(value, self.format)


REAL_TEXT = {
    "sparsemax_score": Metric(
        "sparsemax score", ".4f", "From 0 to 1, higher is better. A proper score that a zero cannot break.", 1
    ),
    "js": Metric("JS", ".4f", "Divergence from the true token, 0 to 0.693, lower is better. It rewards sharpness.", -1),
    "epsilon_perplexity": Metric(
        "ε-perplexity", ",.2f", "Perplexity after smoothing, lower is better. It falls as the support grows.", -1
    ),
    "coverage": Metric("coverage", ".3f", "How often the true token could have been drawn at all.", 1),
    "accuracy": Metric("accuracy", ".3f", "How often the most probable token is the true one.", 1),
    "support_mean": Metric("support", ",.1f", "Mean number of tokens that can be drawn. Compare at equal support."),
    "rep": Metric("rep", ".3f", "Chance of repeating a recent token. Best near the human row."),
    "wrep": Metric("wrep", ".3f", "Chance of repeating a recent token that is not the true one.", -1),
}

GENERATED_TEXT = {
    **{
        f"distinct_{n}": Metric(f"distinct-{n}", ".3f", f"Distinct word {n}-grams per word. Best near the human row.")
        for n in (1, 2, 3, 4)
    },
    "unique_words": Metric("unique words", ",d", "Different words in all continuations."),
    "seq_rep_4": Metric("seq-rep-4", ".3f", "Share of token 4-grams that repeat within one continuation."),
    "mean_words": Metric("words", ".1f", "Mean length in words. Shorter texts score higher on distinct-n."),
    "f1": Metric("F1", ".3f", "Word overlap with the true reply, higher is better.", 1),
    "mauve": Metric("MAUVE", ".3f", "Closeness to the true continuations, 0 to 1. It needs thousands of them.", 1),
}

SELF_PLAY = {
    "mean_length": Metric("utterances", ".1f", "Mean length of a conversation before it stalls or repeats."),
    **{key: GENERATED_TEXT[key] for key in ("unique_words", "distinct_1", "distinct_2")},
}


def merit(figures: Mapping[str, Any], key: str) -> float:
    """Higher is better."""
    return float(REAL_TEXT[key].better * figures[key])


def ranking_metric(name: str) -> str:
    """The key of a metric that can pick a winner, however it was typed."""
    key = name.strip().lower().replace("-", "_")
    if key not in REAL_TEXT or not REAL_TEXT[key].better:
        known = ", ".join(key for key, metric in REAL_TEXT.items() if metric.better)
        raise InputError(f"Cannot rank by {name!r}. Choose one of: {known}.")
    return key
