"""The model's raw log-probabilities: the softmax of its logits, which is finite for every token."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sparsetext.data.examples import Example
from sparsetext.data.text import spell
from sparsetext.data.tokens import encode
from sparsetext.decoding.logits import Logits
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch


class TokenScore(NamedTuple):
    token: int
    log_prob: float | None  # a prompt's first token has none
    likeliest: list[tuple[int, float]]  # tokens for the same place, with their log-probabilities
    offset: int = 0  # where the token begins in the choice's text


def raw_scores(logits: Tensor, tokens: Sequence[int], top_logprobs: int) -> list[TokenScore]:
    """For one token in each row of logits."""
    log_probs = Logits(logits).values.log_softmax(-1).clamp_(min=-9999)  # JSON has no infinity
    own = log_probs.gather(1, torch.tensor(tokens, device=logits.device)[:, None])[:, 0].tolist()
    best = log_probs.topk(min(top_logprobs, log_probs.shape[1]))
    likeliest = [list(zip(*row, strict=True)) for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
    return [TokenScore(*row) for row in zip(tokens, own, likeliest, strict=True)]


class Echo:
    """The prompts of a request, to be given back before their continuations."""

    def __init__(
        self, source: LanguageModel, given: list[str | list[int]], prompts: list[list[int]], top_logprobs: int | None
    ) -> None:
        self._source, self._given, self._prompts, self._top_logprobs = source, given, prompts, top_logprobs
        self.texts = [each if isinstance(each, str) else spell(source.tokenizer, each) for each in given]

    def scores(self, number: int) -> list[TokenScore]:
        if self._top_logprobs is None:
            return []
        prompt = self._prompts[number]
        scores = [TokenScore(prompt[0], None, [])]
        for _, logits in read_batch(self._source.model, [Example(prompt, [[1, len(prompt)]])])[0] if prompt[1:] else ():
            scores += raw_scores(logits, prompt[len(scores) : len(scores) + len(logits)], self._top_logprobs)
        return [score._replace(offset=offset) for score, offset in zip(scores, self._offsets(number), strict=True)]

    def _offsets(self, number: int) -> Iterator[int]:
        """The start tokens that were put before a text take no room in it."""
        tokenizer, given, prompt = self._source.tokenizer, self._given[number], self._prompts[number]
        added = len(prompt) - len(encode(tokenizer, given)) if isinstance(given, str) else 0
        stream, read = TextStream(tokenizer, []), []
        for place, token in enumerate(prompt):
            yield min(stream.length, len(self.texts[number]))
            if place >= added:
                read.append(token)
                stream.new_text(read)
