"""How to show the metrics that are computed outside a study: those of people's ratings, and of self-play."""

from sparsetext.studies.result import MetricInfo


def _rated(label: str, reading: str, most: float | None = None) -> MetricInfo:
    return MetricInfo(label=label, format=".2f", reading=reading, better=1, most=most, group="ratings")


RATED = {
    "rating": _rated("rating", "Mean typicality, from 1 (Invalid) to 6 (Very Typical).", most=6),
    "win_rate": _rated("win rate", "How often raters chose it over the baseline. A tie counts half.", most=1),
    "huse": _rated("HUSE", "About 1 if ratings and probability cannot tell it from the references, and 0 if they can."),
    "huse_q": _rated("HUSE-Q", "The same by ratings alone. It falls with bad text."),
    "huse_d": _rated("HUSE-D", "1 + HUSE − HUSE-Q. It falls with lost diversity."),
}
CONVERSATION_LENGTH = MetricInfo(
    label="utterances",
    format=".1f",
    reading="Mean length of a conversation before it stalls or repeats.",
    group="length",
)
