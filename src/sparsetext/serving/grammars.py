"""JSON that follows a schema, by `llguidance`."""

import json
from collections.abc import Collection, Mapping

import numpy as np
import torch
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.hf import from_tokenizer
from pydantic import JsonValue
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError, first_line
from sparsetext.serving.settings import SCHEMA_BYTES

# One layout, as a weak model that may write white space writes it without end. A schema cannot choose another.
_LAYOUT = {"x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}}


class Grammar:
    """A place in a grammar, and the tokens that cannot come next. At least one always can."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self.forbidden = self._next_forbidden()

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy())

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self.forbidden = self._next_forbidden()

    def _next_forbidden(self) -> torch.Tensor:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        if self._matcher.is_error():
            raise InputError(f"The schema cannot be followed: {first_line(Exception(self._matcher.get_error()))}.")
        return torch.from_numpy(allowed == 0)


class GrammarCompiler:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, vocabulary: int, end_tokens: Collection[int]) -> None:
        if not (tokenizer.is_fast and end_tokens and len(tokenizer) <= vocabulary):
            raise InputError("JSON needs a tokenizer.json that fits the model's vocabulary, and an end token.")
        self._tokens: LLTokenizer = from_tokenizer(tokenizer, vocabulary, sorted(end_tokens))

    def value(self, schema: Mapping[str, JsonValue]) -> Grammar:
        return Grammar(self._matcher(_rule(schema)))

    def tool_call(self, parameters: Mapping[str, Mapping[str, JsonValue]]) -> Grammar:
        """`{"name": ..., "arguments": ...}`, for any one of these functions."""
        openings = {name: json.dumps(f'{{"name": {json.dumps(name)}, "arguments": ') for name in parameters}
        calls = (f'{openings[name]} {_rule(schema)} "}}"' for name, schema in parameters.items())
        return Grammar(self._matcher(" | ".join(calls)))

    def accepts(self, schema: Mapping[str, JsonValue], value: JsonValue) -> bool:
        matcher = self._matcher(_rule(schema))
        tokens = self._tokens.tokenize_str(json.dumps(value, ensure_ascii=False))
        return matcher.consume_tokens(tokens) and matcher.is_accepting()

    def _matcher(self, start: str) -> LLMatcher:
        if len(start) > SCHEMA_BYTES:
            raise InputError(f"A schema can have at most {SCHEMA_BYTES >> 10} KiB, and this has {len(start) >> 10}.")
        grammar = LLMatcher.grammar_from_lark(f"start: {start}")
        return LLMatcher(self._tokens, grammar, log_level=0, limits=LLParserLimits(verbose_errors=False))


def _rule(schema: Mapping[str, JsonValue]) -> str:
    return f"%json {json.dumps({**schema, **_LAYOUT})}"
