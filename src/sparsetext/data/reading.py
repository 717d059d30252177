"""How data is to be read, and what one pass over it finds on the way."""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from sparsetext.common.errors import InputError
from sparsetext.common.settings import DEVICE_HELP, READING, Settings, setting
from sparsetext.common.terminal import logger

Layout = tuple[str, ...]  # the keys that make a record

MESSAGES = ("messages",)
SHAREGPT = ("conversations",)
PERSONACHAT = ("utterances",)
TEXT = ("text",)
REFERENCE = "prompt", "reference"
# The first that a record fills is taken.
LAYOUTS = MESSAGES, ("prompt", "completion"), PERSONACHAT, TEXT, SHAREGPT, ("instruction", "output"), REFERENCE
SEPARATOR_HELP = "What joins records of plain text, such as '' or '\\n\\n'. Default: the end-of-text token."
# The words by which `datasets` knows a split in the name of a file or folder.
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")
_MOST_NAMES = 8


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
        layouts = [(normal_key(self.text_column),)] if self.text_column else self.layouts
        present = set(keys)
        return next((layout for layout in layouts if present.issuperset(layout)), ())

    def no_layout_error(self, where: str, keys: Iterable[object]) -> InputError:
        *others, last = (" with ".join(map(repr, layout)) for layout in self.layouts)
        known = f"{', '.join(others)} or {last}" if others else last
        expected = repr(self.text_column) if self.text_column else known
        present = ", ".join(reprlib.repr(key) for key in list(keys)[:12]) or "nothing"
        other_fix = ", or name a column of plain text with --text-column" if TEXT in self.layouts else ""
        return InputError(f"{where}: expected {expected}, but found {present}. Rename them{other_fix}.")


@dataclass
class Findings:
    """What one pass over the data counted. Each counter's keys are shown to the user."""

    records: Counter[str] = field(default_factory=Counter)  # by layout
    dropped: Counter[str] = field(default_factory=Counter)
    unused: set[str] = field(default_factory=set)  # keys and columns that changed nothing
    splits: set[str] = field(default_factory=set)
    on_bytes: Callable[[int], None] = lambda size: None


def normal_key(key: object) -> str:
    return str(key).strip().lower()


def same_split(first: str, second: str) -> bool:
    return len({_SPLITS.get(normal_key(name), normal_key(name)) for name in (first, second)}) == 1


def pick_split(available: Iterable[str], options: ReadOptions, where: str) -> str:
    names = list(available)
    usual = ["validation", "test"] if options.held_out else ["train"]
    wanted = [options.split] if options.split else usual
    for split in wanted:
        exact = [name for name in names if normal_key(name) == normal_key(split)]
        if matching := exact or [name for name in names if same_split(name, split)]:
            return matching[0]
    if len(names) == 1 and not options.split:
        return names[0]
    raise InputError(f"{where} has no split {wanted[0]!r}. Choose one with --split: {', '.join(names)}.")


def splits_in_name(name: str) -> set[str]:
    if shard := _SHARD.fullmatch(name):
        return splits_in_name(shard[1]) if normal_key(shard[1]) in _SPLITS else {shard[1]}
    return {_SPLITS[word] for word in re.split("[-._ 0-9]", name.lower()) if word in _SPLITS}


def note_unused(name: str, keys: Collection[str]) -> None:
    if keys:
        logger.warning("Unused in %s: %s.", name, some_of([repr(key[:40]) for key in sorted(keys)]))


def counted(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items())


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


class BlockSettings(Settings):
    """Of every command that runs a model over blocks of text."""

    block_size: int | None = setting(None, "Tokens per block. Default: 512, or the context if shorter.")
    device: str | None = setting(None, DEVICE_HELP)
    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    text_column: str | None = setting(None, "The column or key that holds the text.", READING)
    split: str | None = setting(None, "The split to read, if there are several.", READING)
    separator: str | None = setting(None, SEPARATOR_HELP, READING, metavar="TEXT")

    def reading(self, held_out: bool) -> ReadOptions:
        return ReadOptions(self.encoding, self.text_column, self.split, self.separator, held_out=held_out)
