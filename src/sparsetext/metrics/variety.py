"""How much one system's texts differ from each other, at counts that are equal for all systems."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.helpers import extract_all_char_ngrams
from scipy.special import gammaln

from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.text import ngrams

GROUP = 32  # self-BLEU rises with the number of other texts
_ORDERS = 4
_NEIGHBOURS = 16  # with more seeds, each text meets only so many others

Worded = Sequence[Sequence[str]]  # one text for each prompt


def distinct(texts: Worded, n: int, size: int) -> Estimate:
    """The distinct n-grams to expect at `size` words picked at random, per word. More text alone would lower it."""
    own = [Counter(ngrams(text, n)) for text in texts]
    counts = Counter(gram for text in texts for gram in ngrams(text, n))
    kinds, total = Counter(counts.values()), sum(map(len, texts))  # how many n-grams occur so often

    def expected(kinds: dict[int, int], words: int) -> float:
        times, many = np.array([*kinds], float), np.array([*kinds.values()])
        with np.errstate(invalid="ignore"):
            missed = gammaln(words - times + 1) - gammaln(words - times - size + 1)
            missed += gammaln(words - size + 1) - gammaln(words + 1)
        return float(many @ (1 - np.where(words - times >= size, np.exp(missed), 0))) / size

    def without(text: Sequence[str], grams: Counter[tuple[object, ...]]) -> float:
        left = dict(kinds)
        for gram, times in grams.items():
            left[counts[gram]] -= 1
            left[counts[gram] - times] = left.get(counts[gram] - times, 0) + 1
        return expected(left, total - len(text)) if total - len(text) >= size else np.nan

    return Estimate(expected(kinds, total), np.array(list(map(without, texts, own))))


def distinct_per_word(texts: Worded, n: int) -> Estimate:
    own = [Counter(ngrams(text, n)) for text in texts]
    holders, lengths = Counter(gram for grams in own for gram in grams), np.array([len(text) for text in texts])
    alone = np.array([sum(holders[gram] == 1 for gram in grams) for grams in own])
    total = int(lengths.sum())
    return Estimate(len(holders) / max(total, 1), (len(holders) - alone) / (total - lengths).clip(min=1))


def overlap(texts: Sequence[str]) -> float:
    """The mean chrF of one text against another, as a share. A pair with an empty text has the worst, 1."""
    grams, count = [_character_grams(text) for text in texts], len(texts)
    pairs = [(i, (i + step) % count) for i in range(count) for step in range(1, min(count, _NEIGHBOURS))]
    return float(np.mean([_chrf(grams[i], grams[j]) if texts[i] and texts[j] else 1 for i, j in pairs]))


def _character_grams(text: str) -> list[set[tuple[str, int]]]:
    """Repeats are numbered, so that sets intersect as counts do. sacrebleu would count each text again in each pair."""
    counted = extract_all_char_ngrams(text, CHRF.CHAR_ORDER)
    return [{(gram, number) for gram, times in grams.items() for number in range(times)} for grams in counted if grams]


def _chrf(text: list[set[tuple[str, int]]], other: list[set[tuple[str, int]]]) -> float:
    orders = [(len(ours & theirs), len(ours), len(theirs)) for ours, theirs in zip(text, other, strict=False)]
    precision, recall = (sum(order[0] / order[side] for order in orders) / len(orders) for side in (1, 2))
    return (1 + CHRF.BETA**2) * precision * recall / (CHRF.BETA**2 * precision + recall) if recall else 0.0


def self_bleu(texts: Worded, empty: Sequence[bool] = ()) -> Estimate | None:
    """The mean BLEU of a text against the others of its group, from 0 to 100. An `empty` one has 100."""
    if len(texts) < 3:
        return None
    groups = np.array_split(np.arange(len(texts)), -(-len(texts) // GROUP))
    tables = [_bleu_table([texts[index] for index in group]) for group in groups]
    for group, table in zip(groups, tables, strict=True) if any(empty) else ():
        table[[empty[index] for index in group]] = 100
    total = sum(np.trace(table) for table in tables)
    without = [total - np.trace(table) + table.sum(0) - np.diag(table) for table in tables]
    return Estimate(float(total / len(texts)), np.concatenate(without) / (len(texts) - 1))


def _bleu_table(texts: Worded) -> np.ndarray:
    """[i, j] is the BLEU of text i against all but i and j."""
    count, lengths = len(texts), np.array([len(text) for text in texts])
    everyone = np.arange(count)
    allowed = (everyone != everyone[:, None, None]) & (everyone != everyone[:, None])  # [i, j, reference]
    matches = np.zeros((count, count, _ORDERS), int)
    for order in range(_ORDERS):
        own = [Counter(ngrams(text, order + 1)) for text in texts]
        holders = Counter(gram for grams in own for gram in grams)
        for i, grams in enumerate(own):
            shared = [gram for gram in grams if holders[gram] > 1]
            clipped = np.array([[other.get(gram, 0) for gram in shared] for other in own]).clip(
                max=[grams[gram] for gram in shared]
            )
            matches[i, :, order] = (allowed[i, :, :, None] * clipped).max(1).sum(-1)
    misfit = 2 * np.abs(lengths - lengths[:, None]) + (lengths > lengths[:, None])  # of equally near ones, the shorter
    nearest = lengths[np.where(allowed, misfit[:, None], np.inf).argmin(-1)]
    table = np.zeros((count, count))
    for i, length in enumerate(lengths.tolist()):
        totals, known = [max(length - order, 0) for order in range(_ORDERS)], dict[tuple[int, ...], float]()
        for j, key in enumerate(map(tuple, np.column_stack([matches[i], nearest[i]]).tolist())):
            if key not in known:
                known[key] = BLEU.compute_bleu([*key[:-1]], totals, length, key[-1], "exp", effective_order=True).score
            table[i, j] = known[key]
    return table
