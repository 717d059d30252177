"""How much one setting's texts differ from each other, at counts that are equal for all settings."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from sparsetext.studies.metrics.registry import metric
from sparsetext.studies.metrics.sample_set import WORD_ORDERS, SampleSet, count_ngrams
from sparsetext.studies.statistics.estimates import Estimate, mean_of, ratio

_GROUP = 32  # self-BLEU rises with the number of other texts
_NEIGHBOURS = 16  # with more seeds, each text meets only so many others
_CHARACTER_ORDERS = 6
_BETA = 2  # chrF's
_TEXTS_AT_ONCE = 256
_LEAST_SHARE_OF_WORDS = 0.1


@metric(
    "self-BLEU",
    "How like each other the texts of different prompts are, 0 to 100. Best near the references.",
    group="variety",
    format=".1f",
    most=100,
)
def self_bleu(samples: SampleSet) -> Estimate | None:
    """The mean BLEU of a text against the others of its group. An empty text has the worst, 100."""
    prompts = len(samples.samples)
    if prompts < 3:
        return None
    groups = [slice(group[0], group[-1] + 1) for group in np.array_split(range(prompts), -(-prompts // _GROUP))]
    estimates = []
    for grams, lengths, is_empty in zip(samples.word_grams, samples.lengths, samples.is_empty.T, strict=True):
        tables = [_bleu_table([counts[group] for counts in grams], lengths[group], is_empty[group]) for group in groups]
        total = sum(np.trace(table) for table in tables)
        without = [total - np.trace(table) + table.sum(0) - np.diag(table) for table in tables]
        estimates.append(Estimate(float(total / prompts), np.concatenate(without) / (prompts - 1)))
    return mean_of(estimates)


def _bleu_table(grams: Sequence[csr_array], lengths: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """[i, j] is the BLEU of text i against all but i and j, with sacrebleu's smoothing and effective order."""
    everyone = np.arange(len(lengths))
    matches = np.stack([_clipped_matches(counts) for counts in grams], -1)
    totals = (lengths[:, None, None] - np.arange(WORD_ORDERS)).clip(min=0)
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(-1))
    log_precisions = np.where(totals > 0, np.log(smoothed / totals.clip(min=1)), 0)
    precision = np.exp(log_precisions.sum(-1) / (totals > 0).sum(-1).clip(min=1))

    misfit = 2.0 * np.abs(lengths - lengths[:, None]) + (lengths > lengths[:, None])  # of two as near, the shorter
    np.fill_diagonal(misfit, np.inf)
    nearest, second = misfit.argsort(-1)[:, :2, None].swapaxes(0, 1)
    reference_lengths = lengths[np.where(nearest == everyone, second, nearest)]
    brevity = np.exp(np.minimum(1 - reference_lengths / lengths[:, None].clip(min=1), 0))

    table = 100 * brevity * precision * matches.any(-1)
    table[is_empty] = 100
    return table


def _clipped_matches(counts: csr_array) -> np.ndarray:
    """[i, j] counts the n-grams of text i, each at most as often as some text other than i and j has it."""
    texts = counts.shape[0]
    owners = np.repeat(np.arange(texts), np.diff(counts.indptr))
    _, grams, holders = np.unique(counts.indices, return_inverse=True, return_counts=True)
    is_shared = holders[grams] > 1
    owners, times = owners[is_shared], counts.data[is_shared]
    shared, grams = np.unique(grams[is_shared], return_inverse=True)
    by_gram = np.zeros((len(shared), texts), np.int32)
    by_gram[grams, owners] = times

    entries = np.arange(len(owners))
    elsewhere = by_gram[grams]  # for each n-gram of a text, how often the other texts have it
    elsewhere[entries, owners] = 0
    richest = elsewhere.argmax(1)
    with_richest = np.minimum(times, elsewhere[entries, richest])
    elsewhere[entries, richest] = 0
    without_richest = np.minimum(times, elsewhere.max(1))
    lost = np.bincount(owners * texts + richest, with_richest - without_richest, texts**2).reshape(texts, texts)
    return np.bincount(owners, with_richest, texts)[:, None] - lost


@metric(
    "seed overlap",
    "How like each other the texts of one prompt are. It is 1 when every seed gives the same text.",
    group="variety",
    format=".2f",
    better=-1,
    most=1,
    requires=["seeds"],
    charges_empty=True,
)
def seed_overlap(samples: SampleSet) -> Estimate | None:
    """Self-BLEU across prompts cannot see that all seeds of a prompt agree."""
    step = max(_TEXTS_AT_ONCE // len(samples.texts[0]), 1)
    parts = [samples.texts[start : start + step] for start in range(0, len(samples.texts), step)]
    return ratio(np.concatenate([overlaps(part) for part in parts]))


@metric(
    "semantic diversity",
    "How far apart the meanings of one prompt's texts lie: 1 less the mean cosine of their embeddings.",
    group="variety",
    better=1,
    requires=["seeds", "encoder"],
    charges_empty=True,
)
def semantic_diversity(samples: SampleSet) -> Estimate | None:
    """Words can differ where the meaning does not. A pair with an empty text counts as equal."""
    distances = []
    for seeds in samples.samples:
        vectors = np.array([sample.embedding for sample in seeds if sample.embedding is not None], float)
        directions = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
        over_all_pairs = len(vectors) ** 2 - np.square(directions.sum(0)).sum()
        distances.append(max(over_all_pairs, 0) / (len(seeds) * (len(seeds) - 1)))
    return ratio(np.array(distances))


def overlaps(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """For [prompts][seeds], each prompt's mean chrF of one text against another. A pair with an empty text has 1."""
    seeds = len(texts[0])
    unspaced = ("".join(text.split()).encode("utf-32-le", "surrogatepass") for drawn in texts for text in drawn)
    characters = [np.frombuffer(text, np.uint32) for text in unspaced]
    grams = count_ngrams(characters, _CHARACTER_ORDERS)
    sizes = np.stack([counts.sum(1) for counts in grams])  # [orders, texts]
    places = np.arange(len(characters)).reshape(-1, seeds)
    common_by_step: dict[int, np.ndarray] = {}
    scores = []
    for step in range(1, min(seeds, _NEIGHBOURS)):
        others = np.roll(places, -step, 1).ravel()
        if seeds - step in common_by_step:  # the same pairs, seen from their other side
            common = common_by_step[seeds - step][:, others]
        else:
            common = common_by_step[step] = np.stack([counts.minimum(counts[others]).sum(1) for counts in grams])
        orders = ((sizes > 0) & (sizes[:, others] > 0)).sum(0)
        with np.errstate(invalid="ignore"):
            precision = (common / sizes.clip(min=1)).sum(0) / orders
            recall = (common / sizes[:, others].clip(min=1)).sum(0) / orders
            f_score = (1 + _BETA**2) * precision * recall / (_BETA**2 * precision + recall)
        scores.append(np.where(orders > 0, np.nan_to_num(f_score), 1))
    return np.mean(scores, 0).reshape(-1, seeds).mean(1)


def equal_word_count(sets: Sequence[SampleSet]) -> int:
    """Half of what the tersest wrote with one seed. One that wrote next to nothing beside the first does not set it."""
    totals = [int(samples.lengths.sum(1).min()) for samples in sets]
    return min(total for total in totals if total >= _LEAST_SHARE_OF_WORDS * totals[0]) // 2


def equal_distinct(samples: SampleSet, n: int) -> Estimate | None:
    size = samples.equal_words
    if not size or samples.lengths.sum(1).min() < size:
        return None
    by_seed = zip(samples.word_grams, samples.lengths, strict=True)
    return mean_of([_expected_distinct(grams[n - 1], lengths, size) for grams, lengths in by_seed])


def _expected_distinct(counts: csr_array, lengths: np.ndarray, size: int) -> Estimate:
    """The distinct n-grams to expect at `size` words picked at random, per word. More text alone would lower it."""

    def chance_to_see(times: np.ndarray, words: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            log_miss = gammaln(words - times + 1) - gammaln(words - times - size + 1)
            log_miss += gammaln(words - size + 1) - gammaln(words + 1)
        return 1 - np.where(words - times >= size, np.exp(log_miss), 0)

    totals = counts.sum(0)
    times, how_many = np.unique(totals, return_counts=True)
    value = chance_to_see(times, lengths.sum()) @ how_many

    # Without a text there are fewer words, and its own n-grams are rarer.
    words_left = lengths.sum() - lengths
    amounts, amount_of = np.unique(words_left, return_inverse=True)
    without = (chance_to_see(times, amounts[:, None]) @ how_many)[amount_of]
    entries = counts.tocoo()
    before = chance_to_see(totals[entries.col], words_left[entries.row])
    after = chance_to_see(totals[entries.col] - entries.data, words_left[entries.row])
    without += np.bincount(entries.row, after - before, len(lengths))
    return Estimate(float(value) / size, np.where(words_left >= size, without / size, np.nan))


def distinct(samples: SampleSet, n: int) -> Estimate:
    estimates = []
    for grams, lengths in zip(samples.word_grams, samples.lengths, strict=True):
        entries = grams[n - 1].tocoo()
        kinds = entries.shape[1]
        is_alone = np.bincount(entries.col, minlength=kinds)[entries.col] == 1
        lost = np.bincount(entries.row, is_alone, len(lengths))
        words = int(lengths.sum())
        estimates.append(Estimate(kinds / max(words, 1), (kinds - lost) / (words - lengths).clip(min=1)))
    return mean_of(estimates)


for _n in range(1, WORD_ORDERS + 1):
    _reading = f"Distinct word {_n}-grams per word, at one number of words for all settings. Best near the references."
    _register = metric(f"equal distinct-{_n}", _reading, group="variety", most=1, key=f"equal_distinct_{_n}")
    _register(partial(equal_distinct, n=_n))
for _n in range(1, WORD_ORDERS + 1):
    _reading = f"Distinct word {_n}-grams per word, in all texts. Shorter texts score higher."
    _register = metric(f"distinct-{_n}", _reading, group="variety", most=1, key=f"distinct_{_n}")
    _register(partial(distinct, n=_n))


@metric("unique words", "Different words in all texts.", group="variety", format=",.0f", requires=["token_ids"])
def unique_words(samples: SampleSet) -> Estimate:
    """It grows with the prompts, so it has no interval."""
    return Estimate(samples.word_grams[0][0].shape[1], np.empty(0))
