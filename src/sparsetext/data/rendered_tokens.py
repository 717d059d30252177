"""Tokenising a rendered conversation, so that a marker which a turn only mentions stays text."""

import copy
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from sparsetext.common.errors import InputError
from sparsetext.data.template import Rendering
from sparsetext.data.tokens import clipped


class Tokens(NamedTuple):
    ids: list[int]
    starts: list[int]  # in the text
    ends: list[int]


class RenderingTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self._added = tokenizer, set(tokenizer.added_tokens_decoder)

    def __call__(self, rendering: Rendering, limit: int | None) -> Tokens:
        if not self.tokenizer.is_fast:
            raise InputError("Conversations need a tokenizer that reports offsets. Use a model with a tokenizer.json.")
        text = clipped(self.tokenizer, rendering.text, limit)
        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        found = [
            (token, *offsets) for token, offsets in zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
        ]
        if rendering.literal:
            found = self._with_markers_as_text(found, text, rendering.literal)
        return Tokens(*map(list, zip(*found, strict=True)))

    def _with_markers_as_text(
        self, found: list[tuple[int, int, int]], text: str, literal: list[int]
    ) -> list[tuple[int, int, int]]:
        """Between two real markers, a stretch that mentions one is tokenised again with no markers at all."""

        def mentions(start: int, end: int) -> bool:
            return bisect_left(literal, start) < bisect_left(literal, end)

        real = [i for i, (token, start, end) in enumerate(found) if token in self._added and not mentions(start, end)]
        result = []
        for before, after in pairwise([-1, *real, len(found)]):
            start = found[before][2] if before >= 0 else 0
            end = found[after][1] if after < len(found) else len(text)
            if mentions(start, end):
                plain = self._without_markers.encode(text[start:end], add_special_tokens=False)
                result += [
                    (token, start + a, start + b) for token, (a, b) in zip(plain.ids, plain.offsets, strict=True)
                ]
            else:
                result += found[before + 1 : after]
            result += found[after : after + 1]
        return result

    @cached_property
    def _without_markers(self) -> Tokenizer:
        own = self.tokenizer.backend_tokenizer
        twin = Tokenizer(own.model)
        twin.normalizer, twin.pre_tokenizer = own.normalizer, own.pre_tokenizer
        if getattr(own.pre_tokenizer, "prepend_scheme", None) == "first":  # our stretches lie inside a text
            twin.pre_tokenizer = copy.deepcopy(own.pre_tokenizer)
            twin.pre_tokenizer.prepend_scheme = "never"
        return twin
