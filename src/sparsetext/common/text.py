"""Words and spelling, as every metric of text sees them."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence

import regex

from sparsetext.common.results import Diversity

_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc\uff70]&&\w]"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|[\w--{_UNSPACED}]+(?:'[\w--{_UNSPACED}]+)*", regex.VERSION1)
_CLOSED_WORD = regex.compile(rf"(?:{_WORD.pattern})(?:[^\w\s]+[\w--{_UNSPACED}]*)*", regex.VERSION1)
_BLANK = regex.compile(r"[\s\p{Cc}\p{Cf}]*")
# Editors and spreadsheets swap these for each other, or slip them in unseen.
_RETYPED = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u202f", "''\"\"  ", "\u00ad\u200b\u2060\ufeff\0")
_COLOUR = regex.compile(r"\x1b\[[\d;]*m")  # of a terminal
_CLOSES_A_WORD = regex.compile(
    rf"(?:[\w--{_UNSPACED}][.,;:!?%)\]'\"\u2019\u201d\u00bb\u2026]*|(?<=\s)[.,;:!?=])\Z", regex.VERSION1 | regex.REVERSE
)
_OPENS_A_WORD = regex.compile(rf"[(\[\"\u201c\u00ab\u00bf\u00a1\p{{Sc}}]*[\w--{_UNSPACED}]", regex.VERSION1)


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def is_empty(text: str) -> bool:
    """Nothing of it can be seen."""
    return bool(_BLANK.fullmatch(without_colours(text)))


def tidy(text: str) -> str:
    """One spelling for texts that differ only in how a program saved them."""
    text = without_colours(text).replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text.translate(_RETYPED).replace("\u2026", "..."))


def joined(prompt: str, text: str) -> str:
    """The text as it follows the prompt. Tables and other tools lose the space between them, and add line breaks."""
    text = text.rstrip()
    if prompt.endswith(" "):
        return text.lstrip(" ")
    return f" {text}" if _OPENS_A_WORD.match(tidy(text)) and _CLOSES_A_WORD.match(prompt) else text


def ngrams(items: Sequence[Hashable], n: int) -> list[tuple[Hashable, ...]]:
    return list(zip(*(items[start:] for start in range(n)), strict=False))


def diversity(texts: Sequence[str]) -> Diversity:
    """distinct-n falls when a decoder says the same things everywhere. No n-gram spans two texts."""
    worded = [words(text) for text in texts]
    total = sum(map(len, worded))
    distinct = {n: len({gram for words in worded for gram in ngrams(words, n)}) for n in (1, 2, 3, 4)}
    return {
        "distinct_1": distinct[1] / max(total, 1),
        "distinct_2": distinct[2] / max(total, 1),
        "distinct_3": distinct[3] / max(total, 1),
        "distinct_4": distinct[4] / max(total, 1),
        "unique_words": distinct[1],
        "mean_words": total / max(len(texts), 1),
    }


def seq_rep(continuations: Sequence[Sequence[Hashable]], n: int = 4) -> float:
    """Loops inside one continuation. Those too short to hold an n-gram are left out."""
    shares = [1 - len(set(grams)) / len(grams) for tokens in continuations if (grams := ngrams(tokens, n))]
    return sum(shares) / max(len(shares), 1)


def words(text: str) -> list[str]:
    """For every word metric. Case and punctuation do not count, and a script without spaces counts its characters."""
    return list(_WORD.findall(tidy(text).lower()))


def word_ends(text: str) -> list[int]:
    """Where each word ends, with the punctuation that clings to it."""
    return [match.end() for match in _CLOSED_WORD.finditer(text)]


def f1(reply: str, true_reply: str) -> float:
    """Word overlap with clipped counts."""
    ours, theirs = Counter(words(reply)), Counter(words(true_reply))
    shared = (ours & theirs).total()
    return 2 * shared / (ours.total() + theirs.total()) if shared else 0.0
