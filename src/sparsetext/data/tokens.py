"""Text to tokens, chunk by chunk, with the result that tokenising it whole would give."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from transformers import PreTrainedTokenizerBase

from sparsetext.data.examples import batched

_CONTEXT = 64
_SEPARATORS = "\n", "0"  # few tokenizers join both to what follows
_CHARACTERS_PER_TOKEN = 8  # more than is usual
_CHUNKS_AT_ONCE = 16
_LONGEST_CHUNK = 1 << 18
# Where no tokenizer joins across: best after a letter and before a space, failing that at any word's end that
# is not inside a special token.
_CUTS = (re.compile(r".*[^\W\d_](?=\s)", re.DOTALL), re.compile(r".*\w(?=[^\w|>\]])", re.DOTALL))


def encode(tokenizer: PreTrainedTokenizerBase, text: str | list[str]) -> Any:
    return tokenizer(text, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]


def clipped(tokenizer: PreTrainedTokenizerBase, text: str, tokens: int | None, keep_end: bool = False) -> str:
    """The text or, if it is much longer, a part with well over so many tokens. It costs no more than that part."""
    size = _CHARACTERS_PER_TOKEN * (tokens + _CONTEXT) if tokens else len(text)
    while tokens and size < len(text):
        part = text[-size:] if keep_end else text[:size]
        if len(encode(tokenizer, part)) > tokens + _CONTEXT:
            return part
        size *= 2
    return text


def without_start(tokenizer: PreTrainedTokenizerBase, text: str, start: list[int]) -> str:
    """The start tokens are added anyway, so a text that spells them out loses them."""
    return text.removeprefix(tokenizer.bos_token) if start and tokenizer.bos_token else text


def start_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """What the tokenizer puts before a text by default."""
    full = tokenizer("a")["input_ids"]
    return list(full[: full.index(encode(tokenizer, "a")[0])])


def encode_after(tokenizer: PreTrainedTokenizerBase, pairs: list[tuple[str, str]]) -> list[list[int]]:
    """For each (earlier text, text), the tokens of the text as it follows: no prefix space is invented for it."""
    contexts = [earlier[-_CONTEXT:] for earlier, _ in pairs]
    leads = encode(tokenizer, contexts)
    wholes = encode(tokenizer, [context + text for context, (_, text) in zip(contexts, pairs, strict=True)])
    return [
        whole[len(lead) :] if whole[: len(lead)] == lead else _encode_apart(tokenizer, text)
        for lead, whole, (_, text) in zip(leads, wholes, pairs, strict=True)
    ]


def _encode_apart(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    """Where a token would span the join. If the text alone gets a prefix space, something else stands before it."""
    alone: list[int] = encode(tokenizer, text)
    for separator in _SEPARATORS:
        lead, whole = encode(tokenizer, [separator, separator + text])
        if tokenizer.decode(lead + alone) == tokenizer.decode(whole):
            break
        if whole[: len(lead)] == lead:
            return list(whole[len(lead) :])
    return alone


def encode_stream(tokenizer: PreTrainedTokenizerBase, chunks: Iterable[str]) -> Iterator[list[int]]:
    for pairs in batched(_recut(chunks), _CHUNKS_AT_ONCE):
        yield from encode_after(tokenizer, pairs)


def _recut(chunks: Iterable[str]) -> Iterator[tuple[str, str]]:
    earlier = pending = ""
    for chunk in chunks:
        match = next(filter(None, (cut.match(pending) for cut in _CUTS)), None)
        if match or len(pending) > _LONGEST_CHUNK:
            end = match.end() if match else len(pending)
            yield earlier, pending[:end]
            earlier, pending = pending[:end], pending[end:]
        pending += chunk
    if pending:
        yield earlier, pending
