"""How a row is known in tables and plots: by its name, by a letter, and by its family's colour and marker."""

from collections.abc import Hashable, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from sparsetext.decoding.families import FAMILIES

# In the order of the families, and then for those that are not built in.
_COLOURS = (
    *("#d55e00", "#0072b2", "#6b6b6b", "#222222", "#d99400", "#c2479a", "#009e73"),
    *("#8c6d31", "#7a4fc9", "#3aa7e0", "#b22222", "#7a9a01", "#00707a", "#3b3f9e"),
    *("#5d7f99", "#7b2d5e", "#4f7942", "#e8647c", "#b8a000", "#5a3a22"),
)
_MARKERS = "so<XP^Dp>vdx+1"
_FILLS = "full", "none", "left", "right", "top", "bottom"
_DASHES = "-", "--", ":", "-."
LETTERS = "Letters refer to the table of all rows."


class Look(NamedTuple):
    family: str = ""
    colour: str = "#000000"
    marker: str = "*"
    variant: int = 0  # which of the family's curves

    @property
    def fill(self) -> str:
        return _FILLS[self.variant % len(_FILLS)]

    @property
    def dashes(self) -> str:
        return _DASHES[self.variant % len(_DASHES)]


class Label(NamedTuple):
    name: str
    key: str = ""  # a letter, which stands in where the name cannot be shown whole
    about: str = ""  # its model and decoder
    look: Look = Look()


HUMAN = Label("human text")


class Palette:
    """A family has one colour and marker. Its curves differ in fill and dashes, so that all can be read in grey."""

    def __init__(self) -> None:
        self._curves: dict[str, list[Hashable]] = {family: [] for family in FAMILIES}

    def look(self, family: str, curve: Hashable) -> Look:
        curves = self._curves.setdefault(family, [])
        if curve not in curves:
            curves.append(curve)
        place = list(self._curves).index(family)
        colours = _COLOURS if place < len(_COLOURS) else _COLOURS[len(FAMILIES) :]
        rounds, marker = divmod(place, len(_MARKERS))  # a marker that comes round again gets another fill
        return Look(family, colours[place % len(colours)], _MARKERS[marker], rounds + curves.index(curve))

    def own_look(self, name: str) -> Look:
        """For texts that no known decoder wrote."""
        return self.look(f"texts of {name}", name)._replace(family="")


def key_of(index: int) -> str:
    """A to Z, then AA, as a spreadsheet's columns. A number would be read as a rank, or as a decoder's value."""
    return (key_of(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def together(name: str, labels: Sequence[Label]) -> Label:
    """Of a curve, from those of its rows."""
    first, last = labels[0], labels[-1]
    return Label(name, f"{first.key}–{last.key}" if labels[1:] else first.key, look=first.look)
