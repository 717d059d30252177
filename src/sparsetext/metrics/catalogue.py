"""What each metric is called, how it is printed and how to read it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError


class Metric(NamedTuple):
    label: str
    format: str
    reading: str
    better: int = 0  # 1 for higher, -1 for lower, 0 when neither is simply better
    most: float | None = None  # where an interval ends at the latest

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
    "coverage": Metric("coverage", ".3f", "How often the true token could have been drawn at all.", 1, 1),
    "accuracy": Metric("accuracy", ".3f", "How often the most probable token is the true one.", 1, 1),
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
    "ended": Metric("ends", ".2f", "Share of texts that end by themselves, before the cap.", 0, 1),
    "self_bleu": Metric(
        "self-BLEU", ".1f", "How like each other the texts are, 0 to 100. Best near the true text.", 0, 100
    ),
    "chrf": Metric("chrF", ".1f", "Character overlap with the reference, 0 to 100. It rewards safe text.", 1, 100),
    "f1": Metric("F1", ".3f", "Word overlap with the reference, higher is better.", 1, 1),
    "mauve": Metric("MAUVE", ".3f", "Closeness to the true continuations, 0 to 1. It needs thousands of them.", 1, 1),
}

WRITTEN_TEXT = {
    "judge_gap": Metric("judge gap", ".3f", "Distance of the judge's NLL from the true text's. Lower is better.", -1),
    "judge_nll": Metric("judge NLL", ".3f", "A second model's surprise, in nats a byte. Loops are low, nonsense high."),
    "repetition": Metric("repetition", ".3f", "Share of word 4-grams that repeat within one text.", 0, 1),
    **{key: GENERATED_TEXT[key] for key in ("chrf", "f1", "self_bleu")},
    **{
        f"distinct_{n}": Metric(
            f"distinct-{n}", ".3f", f"Distinct word {n}-grams per word, at equal word counts.", 0, 1
        )
        for n in (1, 2, 3, 4)
    },
    "mean_words": Metric("words", ".1f", "Mean length in words."),
    **{key: GENERATED_TEXT[key] for key in ("ended", "mauve")},
}
RATED = {
    "rating": Metric("rating", ".2f", "Mean typicality, from 1 (Invalid) to 6 (Very Typical).", 1, 6),
    "win_rate": Metric("win rate", ".2f", "How often raters chose it over the baseline. A tie counts half.", 1, 1),
    "huse": Metric(
        "HUSE", ".2f", "About 1 if ratings and probability cannot tell it from true text, and 0 if they can.", 1
    ),
    "huse_q": Metric("HUSE-Q", ".2f", "The same by ratings alone. It falls with bad text.", 1),
    "huse_d": Metric("HUSE-D", ".2f", "1 + HUSE − HUSE-Q. It falls with lost diversity.", 1),
}
STUDIED = WRITTEN_TEXT | REAL_TEXT
TUNED_BY_TEXT = "judge_gap", "chrf", "f1"

SELF_PLAY = {
    "mean_length": Metric("utterances", ".1f", "Mean length of a conversation before it stalls or repeats."),
    **{key: GENERATED_TEXT[key] for key in ("unique_words", "distinct_1", "distinct_2")},
}


def merit(figures: Mapping[str, Any], key: str) -> float:
    """Higher is better."""
    return -math.inf if figures[key] is None else float(STUDIED[key].better * figures[key])


def ranking_metric(name: str, also: Sequence[str] = ()) -> str:
    """The key of a metric that can pick a winner, however it was typed."""
    key, known = name.strip().lower().replace("-", "_"), [*(k for k, m in REAL_TEXT.items() if m.better), *also]
    if key not in known:
        raise InputError(f"Cannot rank by {name!r}. Choose one of: {', '.join(known)}.")
    return key
