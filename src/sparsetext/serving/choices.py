"""One choice of a request while it is written: from logits to a token, and from tokens to pieces of the answer."""

from collections import deque
from dataclasses import dataclass, field
from math import inf, log
from typing import Any, NamedTuple

from torch import Tensor

from sparsetext.generation.sampler import Generation, Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.serving.grammars import Grammar
from sparsetext.serving.log_probs import TokenScore, raw_scores
from sparsetext.serving.tool_calls import Message, ToolCallParser


class Piece(NamedTuple):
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

    def next_piece(self) -> Piece:
        """Call it after each token."""
        stream, is_full = self.stream, len(self.tokens) == self.room
        text = stream.new_text(self.content, final=self.ended or is_full)
        finish = "stop" if self.ended or stream.stopped else "length" if is_full else None
        message = Message(text)
        if self.parser:
            message, finish = self.parser.feed(text, finish)
        if self.grammar and not finish:
            self.grammar.advance(self.tokens[-1])
        # A score is held back with its text, so that it cannot give a stop string away.
        scores, sent = [], self.echoed + len(stream.text)
        while self._unsent and (self._unsent[0].offset < sent or (finish and not stream.stopped)):
            scores.append(self._unsent.popleft())
        return Piece(self.index, message, scores, finish)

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
