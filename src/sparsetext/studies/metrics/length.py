"""Loops, empty texts and length."""

import numpy as np

from sparsetext.common.text import seq_rep
from sparsetext.studies.metrics.registry import metric
from sparsetext.studies.metrics.sample_set import SampleSet, mean_over_prompts
from sparsetext.studies.statistics.estimates import Estimate


@metric("repetition", "Share of word 4-grams that repeat within one text.", group="length", most=1)
def repetition(samples: SampleSet) -> Estimate | None:
    distinct = np.array([np.diff(grams[3].indptr) for grams in samples.word_grams])
    total = (samples.lengths - 3).clip(min=0)
    repeated = (total - distinct) / total.clip(min=1)
    return mean_over_prompts(np.where(samples.is_empty, 1, repeated.T))


@metric("seq-rep-4", "Share of token 4-grams that repeat within one text.", group="length", requires=["token_ids"])
def seq_rep_4(samples: SampleSet) -> Estimate:
    return Estimate(seq_rep([seeds[0].token_ids for seeds in samples.samples]), np.empty(0))


@metric(
    "empty",
    "Share of texts in which nothing can be seen. They count as failures in the other metrics.",
    group="length",
    format=".2f",
    better=-1,
    scale="share",
    charges_empty=True,
)
def empty(samples: SampleSet) -> Estimate | None:
    return mean_over_prompts(samples.is_empty)


@metric(
    "failed",
    "Share of samples for which the server gave no text, such as a refusal. They count as empty.",
    group="length",
    better=-1,
    scale="share",
    requires=["failures"],
    for_reference=False,
)
def failed(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: sample.failure is not None)


@metric("ends", "Share of texts that end by themselves, before the cap.", group="length", format=".2f", scale="share")
def ended(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: np.nan if sample.ended is None and not sample.failure else bool(sample.ended))


@metric("words", "Mean length in words.", group="length", format=".1f")
def mean_words(samples: SampleSet) -> Estimate | None:
    return mean_over_prompts(samples.lengths.T)
