"""Parts of sentences."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

from sparsetext.common.terminal import printable

_ROOM_FOR_NAMES = 150  # characters of a sentence


def listed(names: Sequence[str]) -> str:
    """As many as a sentence can carry. Semicolons part them where they have commas of their own."""
    lengths = accumulate(len(name) + 2 for name in names)
    count = max(1, sum(length <= _ROOM_FOR_NAMES for length in lengths))
    *others, last = [*names[:count], f"{len(names) - count} more"] if names[count:] else names
    comma, conjunction = ("; ", "; and ") if "," in "".join(names[:count]) else (", ", " and ")
    return comma.join(others) + conjunction + last if others else last


def percent(confidence: float) -> str:
    """With two digits of what it lacks of 100%."""
    decimals = 1 - math.floor(math.log10(100 * (1 - confidence)))
    return f"{round(100 * confidence, decimals):.10g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def shortened(paths: str) -> str:
    """Commas part them. Each keeps its last two parts, which is all of a name on the Hub."""
    return listed([re.sub(r"^.*[/\\](?=[^/\\]+[/\\][^/\\])", "", path) for path in paths.split(", ")])


def one_line(text: str) -> str:
    return printable(" ".join(unicodedata.normalize("NFC", text).split()))


def capitalised(label: str) -> str:
    """To open a sentence. Such names as chrF and ε-perplexity keep their case."""
    is_plain = label[0].isascii() and label.split()[0].partition("-")[0].islower()
    return label[0].upper() + label[1:] if is_plain else label
