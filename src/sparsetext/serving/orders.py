"""A request as work for an engine, and that work as pieces of text."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import log
from typing import Any, NamedTuple, Protocol

from sparsetext.data.text import token_bytes
from sparsetext.generation.sampler import Draft, Sampler
from sparsetext.generation.streaming import TextStream


class Token(NamedTuple):
    spelling: bytes
    log_prob: float


class Drawn(NamedTuple):
    token: Token
    alternatives: list[Token]
    offset: int  # where it begins in the choice's text


class Piece(NamedTuple):
    choice: int
    text: str
    drawn: list[Drawn]
    finish: str | None


@dataclass(eq=False)
class Order:
    """The samples of one prompt. The sampler's `on_token` says when one is over."""

    sampler: Sampler
    drafts: list[Draft]
    on_failure: Callable[[Exception], None] = field(default=lambda error: None)


class Engine(Protocol):
    def submit(self, order: Order) -> None: ...

    def drop(self, order: Order) -> None:
        """Stop what is left of it."""

    def close(self) -> None: ...


class Choice:
    """A token's log-probability is held back with its text, so that it cannot give a stop string away."""

    def __init__(self, index: int, draft: Draft, tokenizer: Any, stops: list[str], room: int, scored: bool) -> None:
        self.index, self.draft, self.room, self.scored = index, draft, room, scored
        self._tokenizer, self._stream, self._held = (
            tokenizer,
            TextStream(tokenizer, draft.prompt, stops),
            deque[Drawn](),
        )

    def next_piece(self) -> Piece:
        """Call it after each token."""
        draft, stream = self.draft, self._stream
        if self.scored and not draft.ended:
            self._held.append(self._last_drawn())
        is_full = len(draft.tokens) == self.room
        text = stream.new_text(draft.content, final=draft.ended or is_full)
        finish = "stop" if draft.ended or stream.stopped else "length" if is_full else None
        shown = []
        while self._held and (self._held[0].offset < len(stream.text) or (finish and not stream.stopped)):
            shown.append(self._held.popleft())
        return Piece(self.index, text, shown, finish)

    def _last_drawn(self) -> Drawn:
        draft = self.draft
        before = draft.tokens[-2:-1] or draft.prompt[-1:]

        def spelled(token: int, log_prob: float) -> Token:
            return Token(token_bytes(self._tokenizer, token, before), log_prob)

        others = [spelled(token, log(p)) for token, p in draft.alternatives.pop()] if draft.alternatives else []
        return Drawn(spelled(draft.tokens[-1], draft.log_probs[-1]), others, self._stream.length)
