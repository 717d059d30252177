"""Names made to fit a plot or a paper's table, where room is short and the font lacks some letters."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from sparsetext.studies.report.labels import Label
from sparsetext.studies.report.wording import one_line

_GAP = "…"
_WORD, _LONGEST_WORD = re.compile(r"[^\s/]+[\s/]*|[\s/]+"), 14
_PART_OF_A_WORD = re.compile(r"[^-_,]{1,8}[-_,]?[\s/]*|.")


class Font:
    def __init__(self, letter_width: Callable[[str], float | None]) -> None:
        """It gives points, or None for a letter that the font lacks."""
        self._letter_width = cache(letter_width)

    def legible(self, text: str) -> str:
        return _one_gap("".join(_GAP if self._letter_width(letter) is None else letter for letter in one_line(text)))

    def can_show(self, text: str) -> bool:
        return all(self._letter_width(letter) is not None for letter in one_line(text))

    def width(self, text: str) -> float:
        return sum(self._letter_width(letter) or 0 for letter in text)

    def wrapped(self, text: str, room: float) -> list[str]:
        lines = [""]
        for word in re.findall(r"[^ /-]+[ /-]?|.", self.legible(text)):
            for piece in word if self.width(word.rstrip()) > room else [word]:
                if self.width((lines[-1] + piece).rstrip()) > room:
                    lines.append("")
                lines[-1] += piece
        return [line.strip() for line in lines if line.strip()]

    def short_names(self, labels: Sequence[Label], room: float) -> list[str]:
        """The names, if all fit whole. Or else each one's letter, and what sets it apart from the others."""
        names = [self.legible(label.name) for label in labels]
        if all(name == label.name and self.width(name) <= room for name, label in zip(names, labels, strict=True)):
            return names
        pieces, holders = [_pieces(name) for name in names], defaultdict[str, set[int]](set)
        for number, own in enumerate(pieces):
            for piece in own:
                holders[_bare(piece)].add(number)
        keys = [f"{label.key}: " if label.key else "" for label in labels]
        return [
            key + self._telling(own, [frozenset(holders[_bare(p)]) for p in own], len(names), room - self.width(key))
            for key, own in zip(keys, pieces, strict=True)
        ]

    def _telling(self, pieces: list[str], holders: list[frozenset[int]], count: int, room: float) -> str:
        """First the rarest pieces that each say something new, then the neighbours of those."""

        def joined(kept: set[int]) -> str:
            return _one_gap("".join(piece if at in kept else _GAP for at, piece in enumerate(pieces))).strip()

        def priority(at: int) -> tuple[bool, bool, int, bool, int]:
            is_new = len(holders[at]) < count and all(holders[at] != holders[other] for other in kept)
            is_beside = not kept or bool(kept & {at - 1, at + 1})
            return not is_new, not (is_new or is_beside), len(holders[at]), at + 1 not in kept, at

        if self.width(whole := "".join(pieces)) <= room:
            return whole
        kept, left = set[int](), set(range(len(pieces)))
        while left and not priority(at := min(left, key=priority))[1]:
            left.remove(at)
            if self.width(joined(kept | {at})) <= room:
                kept.add(at)
        return joined(kept)


def _pieces(name: str) -> list[str]:
    words = _WORD.findall(name)
    return [part for word in words for part in (_PART_OF_A_WORD.findall(word) if word[_LONGEST_WORD:] else [word])]


def _bare(piece: str) -> str:
    return piece.strip(" ,")


def _one_gap(text: str) -> str:
    return re.sub(f"{_GAP}(?:[\\s,]*{_GAP})+", _GAP, text)
