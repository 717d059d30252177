"""Small pieces of sentences."""

import re
import unicodedata
from collections.abc import Sequence

from sparsetext.common.terminal import printable

_ROOM_FOR_NAMES = 150  # characters of a sentence


def listed(names: Sequence[str]) -> str:
    """As many as a sentence can carry. Semicolons part them where they have commas of their own."""
    count = max([1, *(n for n in range(len(names) + 1) if sum(len(name) + 2 for name in names[:n]) <= _ROOM_FOR_NAMES)])
    shown = [*names[:count], *([f"{len(names) - count} more"] if names[count:] else [])]
    comma = "; " if any("," in name for name in shown) else ", "
    return f"{comma.join(shown[:-1])}{'; and' if comma == '; ' else ' and'} {shown[-1]}" if shown[1:] else shown[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str) -> str:
    """Each path keeps its last two parts, which is all of a name on the Hub."""
    return re.sub(r"(?<!\S)\S*/(?=[^/\s]+/[^/\s])", "", text)


def one_line(text: str) -> str:
    return printable(" ".join(unicodedata.normalize("NFC", text).split()))


def capitalised(label: str) -> str:
    """To open a sentence. Such names as chrF and ε-perplexity keep their case."""
    is_plain = label[0].isascii() and label.split()[0].partition("-")[0].islower()
    return label[0].upper() + label[1:] if is_plain else label
