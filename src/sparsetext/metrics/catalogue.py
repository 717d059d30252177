"""Every figure, as one record: its name, how it is printed and read, what it needs and how it is computed."""

import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sparsetext.common.errors import InputError

if TYPE_CHECKING:
    from sparsetext.metrics.jackknife import Estimate
    from sparsetext.metrics.texts import Written

    Compute = Callable[[Written], Estimate | None]


class Metric(NamedTuple):
    label: str
    format: str
    reading: str
    better: int = 0  # 1 for higher, -1 for lower, 0 when neither is simply better
    most: float | None = None  # where an interval ends at the latest
    least: float = 0.0
    needs: tuple[str, ...] = ()  # of "reference", "judge", "seeds", "mauve", "check" and "referee"
    compute: "Compute | None" = None  # from one row's texts
    # The figure is its estimate's "size" without the sign, or has it as its "log", whose errors are not skewed.
    # A "share" gets Wilson's interval.
    scale: Literal["plain", "size", "log", "share"] = "plain"
    charges_empty: bool = False  # an empty text takes the worst value
    of_true_text: bool = True  # the true text's row has it too

    def show(self, value: float | None) -> str:
        return "–" if value is None else format(value, self.format)


REAL_TEXT = {
    "sparsemax_score": Metric(
        "sparsemax score", ".4f", "From 0 to 1, higher is better. A proper score that a zero cannot break.", 1
    ),
    "js": Metric("JS", ".4f", "Divergence from the true token, 0 to 0.693, lower is better. It rewards sharpness.", -1),
    "epsilon_perplexity": Metric(
        "ε-perplexity",
        ",.2f",
        "Perplexity after smoothing, lower is better. It falls as the support grows.",
        -1,
        scale="log",
    ),
    "coverage": Metric("coverage", ".3f", "How often the true token could have been drawn at all.", 1, 1),
    "accuracy": Metric("accuracy", ".3f", "How often the most probable token is the true one.", 1, 1),
    "support_mean": Metric("support", ",.1f", "Mean number of tokens that can be drawn. Compare at equal support."),
    "rep": Metric("rep", ".3f", "Chance of repeating a recent token. Best near the human row."),
    "wrep": Metric("wrep", ".3f", "Chance of repeating a recent token that is not the true one.", -1),
}


def _computed(name: str, *arguments: Any, module: str = "text_figures") -> "Compute":
    """Imported at first use, so that help and bad flags answer at once."""
    return lambda written: pkgutil.resolve_name(f"sparsetext.metrics.{module}:{name}")(written, *arguments)


def _share(label: str, reading: str, better: int, need: str, compute: "Compute") -> Metric:
    """Of a system's texts that pass some test, which an empty one fails."""
    figure = Metric(label, ".3f", reading, better, most=1, needs=(need,), compute=compute, scale="share")
    return figure._replace(charges_empty=True, of_true_text=False)


def pass_figure(k: int) -> Metric:
    reading = f"The chance that at least one of {k} samples is correct. It rewards variety."
    return _share(f"pass@{k}", reading, 1, "check", _computed("pass_rate", k, module="accuracy"))


_ORDERS = 1, 2, 3, 4
WRITTEN_TEXT = {
    "correct": _share(
        "task accuracy",
        "Share of samples with the right answer.",
        1,
        "check",
        _computed("pass_rate", 1, module="accuracy"),
    ),
    "majority": _share(
        "majority",
        "How often the most frequent answer to a prompt is the right one.",
        1,
        "check",
        _computed("majority_rate", module="accuracy"),
    ),
    "no_answer": _share(
        "no answer",
        "Share of samples in which the check found no answer. They count as wrong.",
        -1,
        "check",
        _computed("no_answer_rate", module="accuracy"),
    ),
    "cut_off": _share(
        "cut off",
        "Share of samples that the cap on tokens stopped. They are checked as they stand.",
        -1,
        "check",
        _computed("cut_off"),
    )._replace(charges_empty=False),
    "referee_win_rate": _share(
        "referee's win rate",
        "How often a model as referee chose its text over the baseline's, in both orders. A tie counts half.",
        1,
        "referee",
        _computed("referee_win_rate"),
    ),
    "judge_distance": Metric(
        "judge distance",
        ".3f",
        "How far the judge's scores of its texts lie from those of the true ones. Lower is better. The true text's "
        "row shows what chance alone gives.",
        better=-1,
        needs=("judge", "reference"),
        compute=_computed("judge_distance"),
        charges_empty=True,
    ),
    "judge_gap": Metric(
        "judge gap",
        ".3f",
        "Distance of the judge's NLL from the true text's. Lower is better, but loops and nonsense cancel in it.",
        better=-1,
        needs=("judge", "reference"),
        compute=_computed("judge_gap"),
        scale="size",
        of_true_text=False,
        charges_empty=True,
    ),
    "judge_nll": Metric(
        "judge NLL",
        ".3f",
        "A second model's surprise, in nats a byte. Loops are low, nonsense high.",
        needs=("judge",),
        compute=_computed("judge_nll"),
    ),
    "empty": Metric(
        "empty",
        ".2f",
        "Share of texts in which nothing can be seen. They count as failures in the other figures.",
        better=-1,
        most=1,
        compute=_computed("empty"),
        scale="share",
        charges_empty=True,
    ),
    "repetition": Metric(
        "repetition", ".3f", "Share of word 4-grams that repeat within one text.", 0, 1, compute=_computed("repetition")
    ),
    "chrf": Metric(
        "chrF",
        ".1f",
        "Character overlap with the reference, 0 to 100. It rewards safe text.",
        better=1,
        most=100,
        needs=("reference",),
        compute=_computed("chrf"),
        of_true_text=False,
        charges_empty=True,
    ),
    "f1": Metric(
        "F1",
        ".3f",
        "Word overlap with the reference, higher is better.",
        better=1,
        most=1,
        needs=("reference",),
        compute=_computed("word_f1"),
        of_true_text=False,
        charges_empty=True,
    ),
    "self_bleu": Metric(
        "self-BLEU",
        ".1f",
        "How like each other the texts of different prompts are, 0 to 100. Best near the true text.",
        most=100,
        compute=_computed("self_bleu"),
    ),
    "seed_overlap": Metric(
        "seed overlap",
        ".2f",
        "How like each other the texts of one prompt are. It is 1 when every seed gives the same text.",
        better=-1,
        most=1,
        needs=("seeds",),
        compute=_computed("seed_overlap"),
        charges_empty=True,
    ),
    **{
        f"equal_distinct_{n}": Metric(
            f"equal distinct-{n}",
            ".3f",
            f"Distinct word {n}-grams per word, at one number of words for all rows. Best near the true text.",
            most=1,
            compute=_computed("equal_distinct", n),
        )
        for n in _ORDERS
    },
    **{
        f"distinct_{n}": Metric(
            f"distinct-{n}",
            ".3f",
            f"Distinct word {n}-grams per word, in all texts. Shorter texts score higher.",
            most=1,
            compute=_computed("distinct", n),
        )
        for n in _ORDERS
    },
    "mean_words": Metric("words", ".1f", "Mean length in words.", compute=_computed("mean_words")),
    "ended": Metric(
        "ends",
        ".2f",
        "Share of texts that end by themselves, before the cap.",
        most=1,
        compute=_computed("ended"),
        scale="share",
    ),
    "mauve": Metric(
        "MAUVE",
        ".3f",
        "Closeness to the true continuations, 0 to 1. It needs thousands of them.",
        better=1,
        most=1,
        needs=("mauve", "reference"),
        compute=lambda written: written.mauve,
        of_true_text=False,
        charges_empty=True,
    ),
}
# What `evaluate` shows of its continuations. It has their tokens too.
GENERATED_TEXT = {
    **{f"distinct_{n}": WRITTEN_TEXT[f"distinct_{n}"] for n in _ORDERS},
    "unique_words": Metric("unique words", ",d", "Different words in all continuations."),
    "seq_rep_4": Metric("seq-rep-4", ".3f", "Share of token 4-grams that repeat within one continuation."),
    **{key: WRITTEN_TEXT[key] for key in ("empty", "mean_words", "ended", "self_bleu", "chrf", "f1", "mauve")},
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

SELF_PLAY = {
    "mean_length": Metric("utterances", ".1f", "Mean length of a conversation before it stalls or repeats."),
    **{key: GENERATED_TEXT[key] for key in ("unique_words", "distinct_1", "distinct_2")},
}


def own_figure(function: Callable[[str, Mapping[str, Any]], float], name: str) -> Metric:
    """The mean of a user's number for each text and its prompt's record."""
    reading = "The mean of your own function over the texts. Higher is better."
    return Metric(name, ".4g", reading, better=1, compute=_computed("own", function, name), least=-math.inf)


def described(figures: Mapping[str, Metric]) -> dict[str, dict[str, Any]]:
    """For a result, the figures that its reader would not find here."""
    shown = "label", "format", "reading", "better", "most"
    return {key: {name: getattr(f, name) for name in shown} for key, f in figures.items() if key not in STUDIED}


def figures_of(result: Mapping[str, Any]) -> dict[str, Metric]:
    return STUDIED | {key: Metric(**record) for key, record in result.get("figures", {}).items()}


def figure_key(typed: str, figures: Mapping[str, Metric]) -> str:
    """However it was typed. One of the user's may be given as its FILE.py:NAME."""
    name = typed.strip().rpartition(":")[2]
    if ":" in typed and f"own_{name}" in figures:
        return f"own_{name}"
    key = name if name in figures else name.lower().replace("-", "_").replace("@", "_at_")
    return "correct" if key == "pass_at_1" else key


def ranking_metric(name: str, also: Iterable[str] = ()) -> str:
    """The key of a metric that can pick a winner, however it was typed."""
    key, known = str(name).strip().lower().replace("-", "_"), [*(k for k, m in REAL_TEXT.items() if m.better), *also]
    if key not in known:
        raise InputError(f"Cannot rank by {name!r}. Choose one of: {', '.join(known)}.")
    return key
