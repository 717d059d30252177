"""One setting's samples, as the metrics read them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, csr_array

from sparsetext.common.text import is_empty, tidy, words
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.statistics.estimates import Estimate, ratio

WORD_ORDERS = 4


@dataclass
class SampleSet:
    setting: Setting
    prompts: Sequence[Prompt]
    reference: "SampleSet | None" = None  # the references' own set has none
    equal_words: int = 0  # the counts that every setting of the study reaches
    equal_seeds: int = 1

    @property
    def samples(self) -> list[list[Sample]]:
        """[prompts][seeds]"""
        return self.setting.samples

    def mean(self, value: Callable[[Sample], float]) -> Estimate | None:
        return mean_over_prompts([[value(sample) for sample in seeds] for seeds in self.samples])

    @cached_property
    def texts(self) -> list[list[str]]:
        """In one spelling, however they were saved. An empty text is ""."""
        return [["" if is_empty(sample.text) else tidy(sample.text) for sample in seeds] for seeds in self.samples]

    @cached_property
    def is_empty(self) -> np.ndarray:
        return np.array([[not text for text in seeds] for seeds in self.texts])

    @cached_property
    def word_ids(self) -> list[list[np.ndarray]]:
        """[seeds][prompts]. Metrics across prompts take one seed at a time, so that more seeds are no more texts."""
        ids = defaultdict[str, int](count().__next__)
        by_seed = zip(*self.texts, strict=True)
        return [[np.fromiter(map(ids.__getitem__, words(text)), np.int64) for text in texts] for texts in by_seed]

    @cached_property
    def lengths(self) -> np.ndarray:
        """In words, [seeds, prompts]."""
        return np.array([[len(text) for text in texts] for texts in self.word_ids])

    @cached_property
    def word_grams(self) -> list[list[csr_array]]:
        """[seeds][orders]"""
        return [count_ngrams(texts, WORD_ORDERS) for texts in self.word_ids]


def mean_over_prompts(values: ArrayLike) -> Estimate | None:
    """Of [prompts][seeds]."""
    return ratio(np.array(values, float).mean(1))


def count_ngrams(texts: Sequence[np.ndarray], orders: int) -> list[csr_array]:
    """For each n from 1 on, how often each text has each n-gram of its symbols: [texts, distinct n-grams]."""
    lengths = np.array([len(text) for text in texts])
    symbols = np.concatenate(texts).astype(np.int64)
    kinds = symbols.max(initial=0) + 1
    owners = np.repeat(np.arange(len(texts)), lengths)
    ends = np.repeat(lengths.cumsum(), lengths)
    starts = np.arange(len(symbols))
    grams = np.zeros(len(symbols), np.int64)
    counts = []
    for n in range(1, orders + 1):
        fits = starts + n <= ends[starts]
        starts = starts[fits]
        # An n-gram is a shorter one and one more symbol. Numbering them anew keeps the numbers small.
        distinct, grams = np.unique(grams[fits] * kinds + symbols[starts + n - 1], return_inverse=True)
        ones = np.ones(len(grams), np.int32)
        # The owners ascend, so columns need no sorting, where rows would.
        by_gram = csc_array((ones, (owners[starts], grams)), shape=(len(texts), len(distinct)))
        counts.append(by_gram.tocsr())
    return counts
