"""A conversation as tokens: those of `apply_chat_template`, with the spans that are trained on."""

import copy
from bisect import bisect_left, bisect_right
from dataclasses import replace
from datetime import date
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from os.path import commonprefix
from typing import NamedTuple

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.examples import Example
from sparsetext.data.template import Rendering, Template
from sparsetext.data.tokens import clipped, encode


class _Token(NamedTuple):
    id: int
    start: int  # in the rendered text
    end: int


class ChatFormat:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, today: date | None = None) -> None:
        self.tokenizer = tokenizer
        self.template = Template(tokenizer, today)
        self._added = set(tokenizer.added_tokens_decoder)

    def example(self, conversation: Conversation, limit: int | None = None) -> Example:
        """A span is all that the model writes for a trained turn: from the invitation through the end token.

        Far beyond `limit` tokens, the rest is left off.
        """
        conversation = self._without_end_tokens(conversation)
        rendering = self.template.render(conversation)
        tokens = self._tokenise(rendering, limit)
        trained = (number for number, turn in enumerate(conversation.turns) if turn.trained)
        spans = (self._span(conversation, number, rendering, tokens) for number in trained)
        return Example(
            [token.id for token in tokens], [[first, last] for first, last in spans if first < last], is_reply=True
        )

    def prompt(self, conversation: Conversation, limit: int | None, keep_all: bool = False) -> list[int]:
        """Tokens that invite the next reply. Past `limit`, the oldest turns go, unless all must be kept."""
        kept = conversation if keep_all else self.newest_turns(conversation, limit, prompt=True)
        rendering = self.template.render(self._without_end_tokens(kept), prompt=True)
        return [token.id for token in self._tokenise(rendering, limit)]

    def newest_turns(self, conversation: Conversation, limit: int | None, prompt: bool = False) -> Conversation:
        """Drop the oldest exchanges until the rest fits. The system turn and the last exchange always stay."""
        turns = conversation.turns
        system = turns[:1] if turns[0].role == "system" else []
        starts = [number for number, turn in enumerate(turns) if turn.role == "user"]

        def fits(kept: list[Turn]) -> bool:
            rendering = self.template.render(self._without_end_tokens(conversation.with_turns(kept)), prompt)
            return limit is None or len(self._tokenise(rendering, limit)) <= limit

        if limit is None or not starts or (len(turns) <= limit and fits(turns)):
            return conversation
        earliest = max(len(starts) - limit, 0)
        first_fit = bisect_left(starts, True, earliest, len(starts) - 1, key=lambda start: fits(system + turns[start:]))
        return conversation.with_turns(system + turns[starts[first_fit] :])

    def end_tokens(self) -> set[int]:
        """What closes an assistant turn, which a model's config does not always list."""
        return set(self._end_tokens)

    @cached_property
    def _end_tokens(self) -> frozenset[int]:
        """A template may close the last reply otherwise than earlier ones, or not at all."""
        rendering = self.template.render(Conversation([Turn(role, "a") for role in ("user", "assistant") * 2]))
        earlier, last = (encode(self.tokenizer, rendering.text[rendering.ends[n] :].lstrip())[:2] for n in (1, 3))
        closers = [earlier[0], *last[:1]]
        if earlier[1:] == [self.tokenizer.eos_token_id] and earlier[0] in self._added:  # a closing of two tokens
            closers = earlier[1:]
        return frozenset(closers) & self._added

    def _without_end_tokens(self, conversation: Conversation) -> Conversation:
        """The template adds a reply's end token, so one that the data spells out would come twice."""
        endings = [self.tokenizer.eos_token, *self.tokenizer.convert_ids_to_tokens(sorted(self._end_tokens))]

        def trimmed(turn: Turn) -> Turn:
            ending = next((ending for ending in endings if ending and turn.content.rstrip().endswith(ending)), None)
            return replace(turn, content=turn.content.rstrip().removesuffix(ending)) if ending else turn

        return conversation.with_turns([trimmed(t) if t.role == "assistant" else t for t in conversation.turns])

    def _span(
        self, conversation: Conversation, number: int, rendering: Rendering, tokens: list[_Token]
    ) -> tuple[int, int]:
        text, ends, _ = rendering
        begin = ends.get(number - 1) if number else rendering.opening
        if begin is None:
            raise InputError(f"{conversation.where}: cannot tell where message {number + 1} begins in the template.")
        if number:
            invitation = self.template.invitation(conversation.exchange(number))
            begin += len(commonprefix([invitation, text[begin : begin + len(invitation)]]))  # noqa: RUF071
        later = (ends[other] for other in range(number + 1, len(conversation.turns)) if other in ends)
        first = max(bisect_right(tokens, begin, key=attrgetter("end")), 1)
        room = range(first, bisect_left(tokens, next(later, len(text)), key=attrgetter("start")))
        closers = self._end_tokens | self._after_tool_calls(conversation, number)
        closing = [index for index in room if tokens[index].id in closers]
        if not closing:
            return first, bisect_left(tokens, ends[number], key=attrgetter("start")) if number in ends else room.stop
        end = closing[-1] + 1
        # Without an end token of its own, a turn runs into the next one's opening, which the model must write.
        opens_next = end in room and not self.closes_last_reply and "tool_calls" in conversation.turns[number].extras
        return first, end + 1 if opens_next and tokens[end].id in self._added else end

    @cached_property
    def closes_last_reply(self) -> bool:
        rendering = self.template.render(Conversation([Turn("user", "a"), Turn("assistant", "a")]))
        return bool(self._added.intersection(encode(self.tokenizer, rendering.text[rendering.ends[1] :].lstrip())[:1]))

    def _after_tool_calls(self, conversation: Conversation, number: int) -> set[int]:
        """The last marker of a turn that calls tools, unless every reply is followed by that."""
        if "tool_calls" not in conversation.turns[number].extras:
            return set()
        exchange = conversation.exchange(number + 1)
        plain = exchange.with_turns([*exchange.turns[:-1], Turn("assistant", "a")])
        called, replied = (encode(self.tokenizer, self.template.text(c).rstrip()[-256:])[-1] for c in (exchange, plain))
        return ({called} - {replied}) & self._added

    def _tokenise(self, rendering: Rendering, limit: int | None) -> list[_Token]:
        if not self.tokenizer.is_fast:
            raise InputError("Conversations need a tokenizer that reports offsets. Use a model with a tokenizer.json.")
        text = clipped(self.tokenizer, rendering.text, limit)
        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        pairs = zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
        tokens = [_Token(token, start, end) for token, (start, end) in pairs]
        return self._with_markers_as_text(tokens, text, rendering.literal) if rendering.literal else tokens

    def _with_markers_as_text(self, tokens: list[_Token], text: str, literal: list[int]) -> list[_Token]:
        """Between two real markers, a stretch that only mentions one is tokenised again with no markers at all."""

        def mentions(start: int, end: int) -> bool:
            return bisect_left(literal, start) < bisect_left(literal, end)

        real = [i for i, (token, start, end) in enumerate(tokens) if token in self._added and not mentions(start, end)]
        result = []
        for before, after in pairwise([-1, *real, len(tokens)]):
            start = tokens[before].end if before >= 0 else 0
            end = tokens[after].start if after < len(tokens) else len(text)
            if mentions(start, end):
                plain = self._without_markers.encode(text[start:end], add_special_tokens=False)
                pairs = zip(plain.ids, plain.offsets, strict=True)
                result += [_Token(token, start + left, start + right) for token, (left, right) in pairs]
            else:
                result += tokens[before + 1 : after]
            result += tokens[after : after + 1]
        return result

    @cached_property
    def _without_markers(self) -> Tokenizer:
        original = self.tokenizer.backend_tokenizer
        plain = Tokenizer(original.model)
        plain.normalizer, plain.pre_tokenizer = original.normalizer, original.pre_tokenizer
        if getattr(original.pre_tokenizer, "prepend_scheme", None) == "first":  # our stretches lie inside a text
            plain.pre_tokenizer = copy.deepcopy(original.pre_tokenizer)
            plain.pre_tokenizer.prepend_scheme = "never"  # type: ignore[union-attr]
        return plain


def prompt_limit(context: int | None, max_new_tokens: int) -> int | None:
    """Room for the history, with some kept for the reply."""
    return context and context - min(max_new_tokens, context // 2)
