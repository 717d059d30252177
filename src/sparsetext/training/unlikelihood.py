"""Which tokens unlikelihood training penalises (Welleck and others, 2019)."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from sparsetext.data.examples import Example, collate
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.engine import Sampler, new_samples
from sparsetext.metrics.text import ngrams
from sparsetext.models.causal_loss import next_tokens

FLOOR = 1e-5  # on 1 - p, which entmax can make exactly 0
_PREFIX, _CONTINUATION, _NGRAM = 50, 100, 4

Penalty = Callable[[Tensor, Tensor], Tensor]


def _unlikelihood(p: Tensor, candidates: Tensor, counted: Tensor) -> Tensor:
    return -((1 - p.gather(1, candidates)).clamp(min=FLOOR).log() * counted).sum()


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


def greedy_batch(
    model: Any, batch: dict[str, Tensor], stops: Collection[int], context: int | None
) -> dict[str, Tensor]:
    """The model's own continuations of the batch's prefixes, about as many tokens as the batch had."""
    prefix = min(_PREFIX, max(1, context // 3)) if context else _PREFIX
    rows = [row[mask == 1].tolist() for row, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
    starts = ((row, start) for row in rows for start in range(0, max(len(row) - prefix + 1, 1), prefix + _CONTINUATION))
    samples = new_samples([row[start : start + prefix] for row, start in starts], seed=0)
    Sampler(Decoder("greedy"), _CONTINUATION, stops, context, batch_size=len(samples)).run(model, samples)
    continued = collate([Example(s.prompt + s.tokens, [[len(s.prompt), len(s.prompt + s.tokens)]]) for s in samples])
    repeated = continued["repeated"] = torch.zeros_like(continued["labels"])
    for marks, sample in zip(repeated, samples, strict=True):
        marks[len(sample.prompt) :][: len(sample.tokens)] = torch.tensor(repeated_tokens(sample.tokens))
    return continued
