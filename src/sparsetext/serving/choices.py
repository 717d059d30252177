"""One choice of a request while it is written: from logits to a token, and from tokens to scored text."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, log
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparsetext.data.examples import Example
from sparsetext.data.text import spell
from sparsetext.data.tokens import encode
from sparsetext.decoding.logits import Logits
from sparsetext.generation.sample import Generation
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch
from sparsetext.serving.grammars import Grammar
from sparsetext.serving.tools import Message, ToolCallParser


class TokenScore(NamedTuple):
    token: int
    log_prob: float | None  # a prompt's first token has none
    likeliest: list[tuple[int, float]]  # tokens for the same place, with their log-probabilities
    offset: int = 0  # where the token begins in the choice's text


def raw_scores(logits: Tensor, tokens: Sequence[int], top_logprobs: int) -> list[TokenScore]:
    """For one token in each row, by the softmax of the logits, which gives every token a finite score."""
    log_probs = Logits(logits).values.log_softmax(-1).clamp_(min=-9999)  # JSON has no infinity
    chosen = log_probs.gather(1, torch.tensor(tokens, device=logits.device)[:, None])[:, 0].tolist()
    best = log_probs.topk(min(top_logprobs, log_probs.shape[1]))
    likeliest = [list(zip(*row, strict=True)) for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
    return [TokenScore(*row) for row in zip(tokens, chosen, likeliest, strict=True)]


@dataclass
class Echo:
    """A prompt, to be given back before its continuations."""

    source: LanguageModel
    given: str | list[int]
    prompt: list[int]
    top_logprobs: int | None

    @cached_property
    def text(self) -> str:
        return self.given if isinstance(self.given, str) else spell(self.source.tokenizer, self.given)

    def scores(self) -> list[TokenScore]:
        if self.top_logprobs is None:
            return []
        prompt = self.prompt
        scores = [TokenScore(prompt[0], None, [])]
        if len(prompt) > 1:
            for _, logits in read_batch(self.source.model, [Example(prompt, [[1, len(prompt)]])])[0]:
                scores += raw_scores(logits, prompt[len(scores) : len(scores) + len(logits)], self.top_logprobs)
        return [score._replace(offset=offset) for score, offset in zip(scores, self._offsets(), strict=True)]

    def _offsets(self) -> Iterator[int]:
        """The start tokens that were put before a text take no room in it."""
        tokenizer = self.source.tokenizer
        added = len(self.prompt) - len(encode(tokenizer, self.given)) if isinstance(self.given, str) else 0
        stream = TextStream(tokenizer, [])
        read = []
        for place, token in enumerate(self.prompt):
            yield min(stream.length, len(self.text))
            if place >= added:
                read.append(token)
                stream.new_text(read)


class Delta(NamedTuple):
    """What a token adds to a choice."""

    choice: int
    message: Message
    scores: list[TokenScore]
    finish: str | None


@dataclass(eq=False, kw_only=True)
class Choice(Generation):
    index: int
    room: int  # for new tokens
    stream: TextStream
    echoed: int = 0  # the length of the prompt's text, if that comes before its own
    top_logprobs: int | None = None  # None if no log-probabilities are wanted
    is_greedy: bool = False  # its log-probabilities are then the model's raw ones, as its own would all be 0
    grammar: Grammar | None = None
    parser: ToolCallParser | None = None
    _unsent: deque[TokenScore] = field(default_factory=deque)

    def next_delta(self) -> Delta:
        """Call it after each token."""
        stream = self.stream
        is_full = len(self.tokens) == self.room
        text = stream.new_text(self.content, final=self.ended or is_full)
        finish = "length" if is_full else None
        if self.ended or stream.stopped:
            finish = "stop"
        message = Message(text)
        if self.parser:
            message, finish = self.parser.feed(text, finish)
        if self.grammar and not finish:
            self.grammar.advance(self.tokens[-1])
        # A score is held back with its text, so that it cannot give a stop string away.
        scores = []
        sent = self.echoed + len(stream.text)
        while self._unsent and (self._unsent[0].offset < sent or (finish and not stream.stopped)):
            scores.append(self._unsent.popleft())
        return Delta(self.index, message, scores, finish)

    def score_last_token(self, logits: Tensor) -> None:
        if self.top_logprobs is None or self.ended:
            return
        if self.is_greedy:
            (score,) = raw_scores(logits[None], self.tokens[-1:], self.top_logprobs)
        else:
            likeliest = [(token, log(p)) for token, p in self.alternatives.pop()] if self.alternatives else []
            score = TokenScore(self.tokens[-1], self.log_probs[-1], likeliest)
        self._unsent.append(score._replace(offset=self.echoed + self.stream.length))


class ChoiceSampler(Sampler):
    """A grammar's mask comes before the decoder, so a sparse distribution is solved over the allowed tokens alone."""

    def draw(self, logits: Tensor, live: list[Any]) -> Tensor:
        choices: list[Choice] = live
        masked = logits.clone() if any(choice.grammar for choice in choices) else logits
        for row, choice in enumerate(choices):
            if choice.grammar:
                masked[row].masked_fill_(choice.grammar.forbidden.to(logits.device, non_blocking=True), -inf)
        tokens = super().draw(masked, live)
        for choice, row_logits in zip(choices, logits, strict=True):
            choice.score_last_token(row_logits)
        return tokens
