"""How each figure of the catalogue follows from one row's texts.

Figures across prompts take one seed at a time, so that rows with more seeds have no more texts.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from sparsetext.common.errors import InputError
from sparsetext.metrics import distance, variety
from sparsetext.metrics.jackknife import Estimate, mean_of, ratio
from sparsetext.metrics.text import f1, seq_rep, tidy, words
from sparsetext.metrics.texts import Texts, Written

_LEAST_SHARE_OF_WORDS = 0.1
_RANDOM_BYTE = math.log(256)


def empty(written: Written) -> Estimate | None:
    return _mean(written.empty)


def chrf(written: Written) -> Estimate | None:
    scorer = CHRF()
    return _against_references(written, lambda text, references: scorer.sentence_score(text, references).score)


def word_f1(written: Written) -> Estimate | None:
    return _against_references(written, lambda text, references: max(f1(text, true) for true in references))


def repetition(written: Written) -> Estimate | None:
    return _mean(np.where(written.empty, 1, [[seq_rep([text]) for text in seeds] for seeds in written.worded]))


def mean_words(written: Written) -> Estimate | None:
    return _mean([[len(text) for text in seeds] for seeds in written.worded])


def ended(written: Written) -> Estimate | None:
    ends = [[each.ended for each in seeds] for seeds in written.texts]
    return None if any(None in seeds for seeds in ends) else _mean(ends)


def cut_off(written: Written) -> Estimate | None:
    found = ended(written)
    return found and Estimate(1 - found.value, 1 - found.without)


def referee_win_rate(written: Written) -> Estimate | None:
    """Over the pairs that were read. The baseline's texts have no outcome, and tie with themselves."""
    outcomes = np.array([[each.notes.get("referee_outcome", 0.5) for each in own] for own in written.texts], float)
    return ratio(np.nansum(outcomes, 1), np.isfinite(outcomes).sum(1))


def self_bleu(written: Written) -> Estimate | None:
    return _over_seeds([variety.self_bleu(*seed) for seed in zip(_by_seed(written), written.empty.T, strict=True)])


def seed_overlap(written: Written) -> Estimate | None:
    return ratio(np.array([variety.overlap(seeds) for seeds in written.tidied]))


def distinct(written: Written, n: int) -> Estimate | None:
    return _over_seeds([variety.distinct_per_word(seed, n) for seed in _by_seed(written)])


def equal_distinct(written: Written, n: int) -> Estimate | None:
    by_seed, size = _by_seed(written), written.equal_words
    enough = size and all(sum(map(len, seed)) >= size for seed in by_seed)
    return _over_seeds([variety.distinct(seed, n, size) for seed in by_seed]) if enough else None


def equal_word_count(rows: Sequence[Texts]) -> int:
    """Half of what the tersest wrote with one seed. One that wrote next to nothing beside the first does not set it."""
    totals = [min(sum(len(words(t.text)) for t in seed) for seed in zip(*row, strict=True)) for row in rows]
    return min(total for total in totals if total >= _LEAST_SHARE_OF_WORDS * totals[0]) // 2


def judge_nll(written: Written) -> Estimate | None:
    """Per byte, so that tokenizers do not matter."""
    nats, sizes = _judged(written)
    return ratio(nats.sum(1), sizes.sum(1))


def judge_gap(written: Written) -> Estimate | None:
    """It has a sign, and the share of empty texts lies at the worst score on that side."""
    if not written.true or not (true := judge_nll(written.true)):
        return None
    gap = (judge_nll(written) or true).minus(true)
    if not written.empty.any() or not (share := empty(written)):
        return gap
    worst = math.copysign(_worst_score(written), gap.value)
    without = np.nan_to_num(gap.without)  # where the one prompt with any text is left out
    return Estimate(gap.value + share.value * (worst - gap.value), without + share.without * (worst - without))


def judge_distance(written: Written) -> Estimate | None:
    true, seeds = _scores(written.true or written)[:, 0], written.equal_seeds
    if not written.true:
        return distance.by_chance(true, seeds)
    scores = np.where(written.empty, _worst_score(written), _scores(written))
    return distance.wasserstein(scores, true, seeds)


def own(written: Written, function: Callable[[str, Mapping[str, Any]], float], name: str) -> Estimate | None:
    def number(text: str, record: Mapping[str, Any]) -> float:
        try:
            value = float(function(text, record))
        except Exception as error:  # whatever the user's own code raises
            raise InputError(
                f"The figure {name!r} failed on the prompt {record['id']!r}: {type(error).__name__}: {error}. "
                "It must take a text and its prompt's record, and return a number."
            ) from error
        if not math.isfinite(value):
            raise InputError(f"The figure {name!r} is {value} on the prompt {record['id']!r}. Return a finite number.")
        return value

    pairs = zip(written.texts, written.questions, strict=True)
    return _mean([[number(each.text, question.record) for each in seeds] for seeds, question in pairs])


def _against_references(written: Written, score: Callable[[str, list[str]], float]) -> Estimate | None:
    pairs = zip(written.tidied, (list(map(tidy, each.references)) for each in written.questions), strict=True)
    return _mean([[score(text, references) for text in seeds] for seeds, references in pairs])


def _judged(written: Written) -> tuple[np.ndarray, np.ndarray]:
    both = np.array([[(each.nats, each.judged_bytes) for each in seeds] for seeds in written.texts], float)
    return both[..., 0], both[..., 1]


def _scores(written: Written) -> np.ndarray:
    nats, sizes = _judged(written)
    return nats / sizes.clip(min=1)


def _worst_score(written: Written) -> float:
    """An empty text's. It is farther from every true text's score than any that the row wrote."""
    return max(_RANDOM_BYTE, 2 * _scores(written.true or written).max(), _scores(written).max())


def _by_seed(written: Written) -> list[variety.Worded]:
    return list(zip(*written.worded, strict=True))


def _mean(values: Any) -> Estimate | None:
    """Of [prompts][seeds]."""
    return ratio(np.array(values, float).mean(1))


def _over_seeds(estimates: Sequence[Estimate | None]) -> Estimate | None:
    known = [estimate for estimate in estimates if estimate]
    return mean_of(known) if known else None
