"""Unlikelihood training (Welleck and others, 2019)."""

import sys
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from sparsetext.data.examples import collate
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.sampler import Sampler, new_drafts
from sparsetext.metrics.text import ngrams
from sparsetext.models.causal_loss import LossFigures, LossTerms, Penalty, next_tokens
from sparsetext.models.loading import LanguageModel
from sparsetext.training.objectives import Batch, Mean, Objective

LEAST_COMPLEMENT = 1e-5  # of 1 - p, which a sparse distribution can make exactly 0
_PREFIX, _CONTINUATION, _NGRAM = 50, 100, 4


class TokenUnlikelihood(Objective):
    def __init__(self, weight: float) -> None:
        self.weight = weight

    def add_to(self, terms: LossTerms, batch: Batch) -> None:
        terms.penalties["token_unlikelihood"] = token_penalty(batch["input_ids"], self.weight)

    def figures(self, seen: LossFigures) -> dict[str, Mean]:
        return _per_token(seen, "token_unlikelihood")


class SequenceUnlikelihood(Objective):
    own_steps = range(1, sys.maxsize, 2)

    def __init__(self, weight: float, model: Any, source: LanguageModel) -> None:
        self.weight, self.model, self.source = weight, model, source

    def batches(self, real: list[Batch]) -> list[Batch]:
        return [greedy_batch(self.model, batch, self.source.stop_tokens, self.source.context) for batch in real]

    def add_to(self, terms: LossTerms, batch: Batch) -> None:
        penalty = sequence_penalty(batch["input_ids"], batch.pop("repeated"), self.weight)
        terms.penalties["sequence_unlikelihood"] = penalty

    def figures(self, seen: LossFigures) -> dict[str, Mean]:
        return _per_token(seen, "sequence_unlikelihood")


def _per_token(seen: LossFigures, name: str) -> dict[str, Mean]:
    return {name: Mean(float(seen.penalties[name]), int(seen.support.count_nonzero()))}


def _unlikelihood(p: Tensor, candidates: Tensor, counted: Tensor) -> Tensor:
    return -((1 - p.gather(1, candidates)).clamp(min=LEAST_COMPLEMENT).log() * counted).sum()


def token_penalty(tokens: Tensor, weight: float) -> Penalty:
    """On the distinct earlier tokens of the same row, the true one aside. Rows are padded on the right."""
    ordered, order = tokens.sort(stable=True)
    is_new = torch.ones_like(tokens, dtype=torch.bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    is_first = is_new.scatter(1, order, is_new)
    places = torch.arange(tokens.shape[1], device=tokens.device)

    def penalty(p: Tensor, positions: Tensor) -> Tensor:
        rows, place = positions // len(places), (positions % len(places))[:, None]
        earlier = tokens[rows]
        counted = is_first[rows] & (places <= place) & (earlier != earlier.gather(1, place + 1))
        return weight * _unlikelihood(p, earlier, counted)

    return penalty


def sequence_penalty(tokens: Tensor, repeated: Tensor, weight: float) -> Penalty:
    """On each `repeated` token itself."""
    following, counted = tokens.roll(-1, 1).reshape(-1, 1), (next_tokens(repeated) == 1).reshape(-1, 1)
    return lambda p, positions: weight * _unlikelihood(p, following[positions], counted[positions])


def repeated_tokens(tokens: list[int]) -> list[bool]:
    """The tokens of every n-gram that has occurred before."""
    repeated, seen = [False] * len(tokens), set()
    for start, gram in enumerate(ngrams(tokens, _NGRAM)):
        if gram in seen:
            repeated[start : start + _NGRAM] = [True] * _NGRAM
        seen.add(gram)
    return repeated


def greedy_batch(model: Any, batch: Batch, stops: Collection[int], context: int | None) -> Batch:
    """The model's own continuations of the batch's prefixes, about as many tokens as the batch had."""
    prefix = min(_PREFIX, max(1, context // 3)) if context else _PREFIX
    rows = [row[mask == 1].tolist() for row, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
    starts = ((row, start) for row in rows for start in range(0, max(len(row) - prefix + 1, 1), prefix + _CONTINUATION))
    samples = new_drafts([row[start : start + prefix] for row, start in starts], seed=0)
    Sampler(resolve("greedy", None), _CONTINUATION, stops, context, batch_size=len(samples)).run(model, samples)
    continued = collate([sample.example for sample in samples])
    repeated = continued["repeated"] = torch.zeros_like(continued["labels"])
    for marks, sample in zip(repeated, samples, strict=True):
        marks[len(sample.prompt) :][: len(sample.tokens)] = torch.tensor(repeated_tokens(sample.tokens))
    return continued
