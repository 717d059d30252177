"""The figures of one system's texts, each with what its interval needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from sparsetext.metrics import variety
from sparsetext.metrics.jackknife import Estimate, mean_of, ratio
from sparsetext.metrics.text import f1, seq_rep, words

_LEAST_SHARE_OF_WORDS = 0.1


class Text(NamedTuple):
    text: str
    ended: bool | None  # by itself, where that is known


Texts = Sequence[Sequence[Text]]  # [prompts][seeds]
Estimates = dict[str, Estimate | None]


def text_figures(texts: Texts, references: Sequence[str] | None, distinct_words: int | None = None) -> Estimates:
    """Figures across texts take one seed at a time, so that systems with more seeds have no more texts."""
    worded = [[words(each.text) for each in seeds] for seeds in texts]
    figures: Estimates = {}
    if references is not None:
        chrf, pairs = CHRF(), list(zip(texts, references, strict=True))
        figures["chrf"] = _mean([[chrf.sentence_score(t.text, [true]).score for t in seeds] for seeds, true in pairs])
        figures["f1"] = _mean([[f1(t.text, true) for t in seeds] for seeds, true in pairs])
    by_seed = list(zip(*worded, strict=True))
    figures["self_bleu"] = _over_seeds([variety.self_bleu(seed) for seed in by_seed])
    for n in (1, 2, 3, 4) if distinct_words is not None else ():
        size = distinct_words or 0
        enough = size and all(sum(map(len, seed)) >= size for seed in by_seed)
        figures[f"distinct_{n}"] = mean_of([variety.distinct(seed, n, size) for seed in by_seed]) if enough else None
    figures["repetition"] = _mean([[seq_rep([text]) for text in seeds] for seeds in worded])
    figures["mean_words"] = _mean([[len(text) for text in seeds] for seeds in worded])
    is_known = all(each.ended is not None for seeds in texts for each in seeds)
    figures["ended"] = _mean([[bool(each.ended) for each in seeds] for seeds in texts]) if is_known else None
    return figures


def equal_word_count(true: Texts, systems: Sequence[Texts]) -> int:
    """Half of what the tersest wrote with one seed. One that wrote next to nothing does not set it."""
    totals = [min(sum(len(words(t.text)) for t in seed) for seed in zip(*s, strict=True)) for s in (true, *systems)]
    return min(total for total in totals if total >= _LEAST_SHARE_OF_WORDS * totals[0]) // 2


def judge_figures(rows: Sequence[Texts], nats: Sequence[Sequence[Sequence[float]]]) -> list[Estimates]:
    """The first row is the true text. They are per byte, so that tokenizers do not matter."""
    sizes = [[sum(len(each.text.encode()) for each in seeds) for seeds in texts] for texts in rows]
    true, *others = (ratio(np.array(own).sum(1), np.array(size)) for own, size in zip(nats, sizes, strict=True))
    return [{"judge_nll": true}, *({"judge_gap": nll and true and nll.minus(true), "judge_nll": nll} for nll in others)]


def _mean(values: Sequence[Sequence[float]]) -> Estimate | None:
    return ratio(np.array(values, float).mean(1))


def _over_seeds(estimates: list[Estimate | None]) -> Estimate | None:
    known = [estimate for estimate in estimates if estimate]
    return mean_of(known) if known else None
