"""Unlikelihood training (Welleck and others, 2019)."""

import sys
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sparsetext.common.text import ngrams
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.sample import new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.models.loading import LanguageModel
from sparsetext.ops.sweep import Metrics, ScoredRows
from sparsetext.training.objectives import Batch, Objective, mean_over, training_batch

LEAST_COMPLEMENT = 1e-5  # of 1 - p, which a sparse distribution can make exactly 0
_PREFIX, _CONTINUATION = 50, 100
_NGRAM = 4


@dataclass
class TokenUnlikelihood(Objective):
    weight: float

    def loss(self, rows: ScoredRows, batch: Batch) -> tuple[Tensor, Metrics]:
        """On the distinct earlier tokens of the same text, the true one aside. Texts are padded on the right."""
        ordered, places = batch["input_ids"].sort(stable=True)
        length = ordered.shape[1]
        first_places = places.where(ordered.diff(prepend=ordered[:, :1] - 1) != 0, length)
        texts = rows.positions // length
        place = (rows.positions % length)[:, None]
        counted = (first_places[texts] <= place) & (ordered[texts] != rows.target)
        total = self.weight * _unlikelihood(rows.solved.prob(ordered[texts]), counted)
        return total, {"token_unlikelihood": mean_over(rows, total)}


@dataclass
class SequenceUnlikelihood(Objective):
    weight: float
    model: nn.Module
    source: LanguageModel
    own_steps = range(1, sys.maxsize, 2)

    def batches(self, real: list[Batch]) -> list[Batch]:
        return [greedy_batch(self.model, batch, self.source.stop_tokens, self.source.context) for batch in real]

    def loss(self, rows: ScoredRows, batch: Batch) -> tuple[Tensor, Metrics]:
        """On each repeated token itself."""
        counted = batch["repeated"].take(rows.positions + 1)[:, None]
        total = self.weight * _unlikelihood(rows.solved.prob(rows.target), counted)
        return total, {"sequence_unlikelihood": mean_over(rows, total)}


def _unlikelihood(p: Tensor, counted: Tensor) -> Tensor:
    return -((1 - p).clamp(min=LEAST_COMPLEMENT).log() * counted).sum()


def repeated_tokens(tokens: list[int]) -> list[bool]:
    """The tokens of every n-gram that has occurred before."""
    repeated = [False] * len(tokens)
    seen = set()
    for start, gram in enumerate(ngrams(tokens, _NGRAM)):
        if gram in seen:
            repeated[start : start + _NGRAM] = [True] * _NGRAM
        seen.add(gram)
    return repeated


def greedy_batch(model: nn.Module, batch: Batch, stops: Collection[int], context: int | None) -> Batch:
    """The model's own continuations of the batch's prefixes, about as many tokens as the batch had."""
    prefix = min(_PREFIX, max(1, context // 3)) if context else _PREFIX
    rows = [row[mask == 1].tolist() for row, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
    starts = ((row, start) for row in rows for start in range(0, max(len(row) - prefix + 1, 1), prefix + _CONTINUATION))
    samples = new_generations([row[start : start + prefix] for row, start in starts], seed=0)
    Sampler(resolve("greedy", None), _CONTINUATION, stops, context, batch_size=len(samples)).run(model, samples)
    continued = training_batch([sample.example for sample in samples])
    repeated = continued["repeated"] = torch.zeros_like(continued["labels"])
    for marks, sample in zip(repeated, samples, strict=True):
        marks[len(sample.prompt) :][: len(sample.tokens)] = torch.tensor(repeated_tokens(sample.tokens))
    return continued
