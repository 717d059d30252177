"""How data is to be read, and what one pass over it finds on the way."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from sparsetext.common.errors import InputError

Layout = tuple[str, ...]  # the keys that make a record

MESSAGES, SHAREGPT, PAIR, TEXT = ("messages",), ("conversations",), ("prompt", "completion"), ("text",)
PERSONACHAT, ALPACA, REFERENCE = ("utterances",), ("instruction", "output"), ("prompt", "reference")
LAYOUTS = MESSAGES, PAIR, PERSONACHAT, TEXT, SHAREGPT, ALPACA, REFERENCE  # the first that a record fills is taken
SEPARATOR_HELP = "What joins records of plain text, such as '' or '\\n\\n'. Default: the end-of-text token."


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8"
    text_column: str | None = None
    split: str | None = None
    separator: str | None = None  # between documents, in place of the end-of-text token
    held_out: bool = False  # which split is the usual one
    layouts: tuple[Layout, ...] = LAYOUTS

    def layout_of(self, keys: Iterable[str]) -> Layout:
        """Empty if these keys make no record."""
        layouts, present = [(normal_key(self.text_column),)] if self.text_column else self.layouts, set(keys)
        return next((layout for layout in layouts if present.issuperset(layout)), ())

    def no_layout_error(self, where: str, keys: Iterable[Any]) -> InputError:
        *others, last = (" with ".join(map(repr, layout)) for layout in self.layouts)
        known = f"{', '.join(others)} or {last}" if others else last
        expected = repr(self.text_column) if self.text_column else known
        found = ", ".join(reprlib.repr(key) for key in list(keys)[:12]) or "nothing"
        other_fix = ", or name a column of plain text with --text-column" if TEXT in self.layouts else ""
        return InputError(f"{where}: expected {expected}, but found {found}. Rename them{other_fix}.")


@dataclass
class Findings:
    """Counts go by words that can be shown to the user."""

    records: Counter[str] = field(default_factory=Counter)  # by layout
    dropped: Counter[str] = field(default_factory=Counter)
    unused: set[str] = field(default_factory=set)  # keys and columns that changed nothing
    splits: set[str] = field(default_factory=set)
    on_bytes: Callable[[int], None] = lambda size: None


def normal_key(key: Any) -> str:
    return str(key).strip().lower()
