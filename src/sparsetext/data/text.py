"""Tokens to text, in whole characters with any tokenizer. One character may take up to four tokens."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby

from transformers import PreTrainedTokenizerBase

from sparsetext.data.tokens import encode

_BROKEN = "\ufffd"
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_MOST_TOKENS_IN_A_CHARACTER = 4


def decode(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
    """The text that `tokens` add to `after`, less a character that they leave unfinished."""
    return finished(tokenizer, tokens, spell(tokenizer, tokens, after))


def finished(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], spelled: str) -> str:
    """What `spell` made of these tokens, less the broken characters at its end. A U+FFFD that they spell out stays."""
    whole = spelled.rstrip(_BROKEN)
    if not (doubtful := len(spelled) - len(whole)):
        return spelled
    tail = b"".join(token_bytes(tokenizer, token, ()) for token in tokens[-_MOST_TOKENS_IN_A_CHARACTER * doubtful :])
    _, is_spelled_out, rest = tail.rpartition(_BROKEN.encode())
    broken = len(rest.decode(errors="replace")) if is_spelled_out else doubtful
    return spelled[: len(spelled) - min(broken, doubtful)]


def excerpt(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
    """Of tokens that were cut from a text anywhere."""
    return decode(tokenizer, tokens, after).lstrip(_BROKEN)


def spell(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
    """With U+FFFD for each part of a character."""
    text = _following(tokenizer, tokens, after)
    if _BROKEN not in text:
        return text
    # A tokenizer with byte fallback spoils a whole run of bytes for one bad one, so those runs are decoded here.
    as_bytes = [_BYTE.fullmatch(name or "") for name in tokenizer.convert_ids_to_tokens(list(tokens))]
    texts = []
    for are_bytes, group in groupby(range(len(tokens)), key=lambda index: bool(as_bytes[index])):
        run = list(group)
        if are_bytes:
            raw = bytes(int(byte[1], 16) for byte in as_bytes[run[0] : run[-1] + 1] if byte)
            texts.append(raw.decode(errors="replace"))
        else:
            texts.append(_following(tokenizer, tokens[run[0] : run[-1] + 1], tokens[: run[0]][-1:] or after))
    return "".join(texts)


def _following(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], after: Sequence[int]) -> str:
    """Some tokenizers drop the space that opens a text, so a token goes before. A byte would run into ours."""

    def text_of(ids: list[int]) -> str:
        return str(tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    context = list(after[-1:])
    if _BROKEN in (before := text_of(context)):
        context = encode(tokenizer, "a")
        before = text_of(context)
    whole = text_of([*context, *tokens])
    return whole[len(before) :] if whole.startswith(before) else text_of(list(tokens))


def _ends_whole(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int]) -> bool:
    last = tokens[-_MOST_TOKENS_IN_A_CHARACTER:]
    return decode(tokenizer, last) == spell(tokenizer, last)


def whole_cut(tokenizer: PreTrainedTokenizerBase, tokens: Sequence[int], cut: int) -> int:
    """The first place from `cut` on that lies between two characters."""
    places = range(cut, min(cut + _MOST_TOKENS_IN_A_CHARACTER, len(tokens)))
    return next((place for place in places if _ends_whole(tokenizer, tokens[:place])), cut)


def from_a_whole_character(tokenizer: PreTrainedTokenizerBase, tokens: list[int]) -> list[int]:
    """Without the first few, if they only finish a character."""
    most = _MOST_TOKENS_IN_A_CHARACTER
    starts = (at for at in range(min(most, len(tokens))) if spell(tokenizer, tokens[at : at + most])[:1] != _BROKEN)
    return tokens[next(starts, 0) :]


def token_bytes(tokenizer: PreTrainedTokenizerBase, token: int, after: Sequence[int]) -> bytes:
    """Also of a token that holds only part of a character."""
    text = spell(tokenizer, [token], after)
    if _BROKEN not in text:
        return text.encode()
    name = tokenizer.convert_ids_to_tokens(token)
    if byte := _BYTE.fullmatch(name):
        return bytes.fromhex(byte[1])
    alphabet = _byte_alphabet()
    return bytes(map(alphabet.__getitem__, name)) if alphabet.keys() >= set(name) else text.encode()


def token_label(tokenizer: PreTrainedTokenizerBase, token: int, after: Sequence[int]) -> str:
    """A text that shows all of the token: a space is ␣, and what cannot be seen alone is escaped, as in Python."""
    label = ""
    for letter in token_bytes(tokenizer, token, after).decode(errors="surrogateescape"):
        is_lone_mark = unicodedata.category(letter)[0] == "M" and not label[-1:].isalpha()
        if unicodedata.category(letter) == "Cs":  # a byte that is only part of a character
            label += f"\\x{ord(letter) & 0xFF:02x}"
        elif letter in "\\␣" or is_lone_mark or not letter.isprintable():
            label += letter.encode("unicode_escape").decode()
        else:
            label += letter.replace(" ", "␣")
    return label or f"<{token}>"


@cache
def _byte_alphabet() -> dict[str, int]:
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {letter: value for value, letter in bytes_to_unicode().items()}
