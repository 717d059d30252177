"""How a setting is known in tables and plots: by its name, by a letter, and by its family's colour and marker."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from string import ascii_uppercase
from typing import NamedTuple

from sparsetext.decoding.families import FAMILIES
from sparsetext.studies.report.wording import one_line, shortened
from sparsetext.studies.result import Result, Score, SettingResult

# In the order of the families, and then for those that are not built in.
_COLOURS = (
    *("#d55e00", "#0072b2", "#6b6b6b", "#222222", "#d99400", "#c2479a", "#009e73"),
    *("#8c6d31", "#7a4fc9", "#3aa7e0", "#b22222", "#7a9a01", "#00707a", "#3b3f9e"),
    *("#5d7f99", "#7b2d5e", "#4f7942", "#e8647c", "#b8a000", "#5a3a22"),
)
_MARKERS = "so<XP^Dp>vdx+1"
_FILLS = "full", "none", "left", "right", "top", "bottom"
_DASHES = "-", "--", ":", "-."
_GAP = "…"
# A name is cut between words, and inside one only if that is far too long.
_WORD = re.compile(r"[^\s/]{1,14}(?:[\s/]+|$)|[^\s/_,-]{8}(?=[^\s/_,-]{12})|[^\s/_,-]+[\s/_,-]*|.")
LETTERS = "Letters refer to the table of all settings."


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


Settings = Mapping[Label, SettingResult]
REFERENCE_LABEL = Label("reference")


class Palette:
    """A family has one colour and marker. Its curves differ in fill and dashes, so that all can be read in grey."""

    def __init__(self) -> None:
        self._curves: dict[str, list[Hashable]] = {family: [] for family in FAMILIES}

    def look(self, setting: SettingResult, curve: Hashable) -> Look:
        family = (setting.family or "").partition("@")[0]
        group = family or f"texts of {setting.system}"
        curves = self._curves.setdefault(group, [])
        if curve not in curves:
            curves.append(curve)
        place = list(self._curves).index(group)
        colours = _COLOURS if place < len(_COLOURS) else _COLOURS[len(FAMILIES) :]
        rounds, marker = divmod(place, len(_MARKERS))  # a marker that comes round again gets another fill
        return Look(family, colours[place % len(colours)], _MARKERS[marker], rounds + curves.index(curve))


def labelled(result: Result, palette: Palette) -> Settings:
    """In a study, a curve is a system's family or, where that is crossed with temperatures, each of its values."""
    rules = Counter((setting.system, rule_of(setting)) for setting in result.settings)
    settings = {}
    for setting, key in zip(result.settings, _keys(result), strict=True):
        rule = setting.system, rule_of(setting)
        curve = rule if rules[rule] > 1 else setting.system
        look = palette.look(setting, sweep_name(setting) if result.blocks else curve)
        name = writer_of(setting, result) if result.disagreement else setting.name
        # One model for all is named once, in the report's context.
        about = (setting.decoder or "") if sole_model(result) else writer_of(setting, result)
        settings[Label(name, key, "" if about in name else about, look)] = setting
    return settings


def _keys(result: Result) -> list[str]:
    """Settings that a study shows as one row or curve get neighbouring letters, wherever its file has them."""
    budget = result.equal_budget.families if result.equal_budget else ()
    families = {name: family.name for family in budget for name in family.rows}
    firsts: dict[Hashable, int] = {}  # the place at which each group begins
    order = []
    for place, setting in enumerate(result.settings):
        family = setting.system, setting.family
        groups = families.get(setting.name, family), family, (*family, rule_of(setting))
        order.append([*(firsts.setdefault(group, place) for group in groups if not result.blocks), place])
    ranked = sorted(order)
    return [key_of(ranked.index(each)) for each in order]


def row_of(**values: float | Score | None) -> SettingResult:
    """For a table of numbers that are not a setting's metrics."""
    scores = {key: value if isinstance(value, Score) else Score(value=value) for key, value in values.items()}
    return SettingResult(name="", system="", scores=scores)


def rule_of(setting: SettingResult) -> str:
    return setting.rule or (setting.decoder or "").partition("@")[0]


def sweep_name(setting: SettingResult) -> str:
    """A sweep varies one thing: the family's value or, for those that `tune` sweeps so, the temperature."""
    name = setting.family or ""
    rule, _, temperature = (setting.decoder or "").partition("@")
    if name in FAMILIES and FAMILIES[name].temperatures:
        name = rule
    elif name in FAMILIES and temperature not in ("", "1"):
        name = f"{name}@{temperature}"
    return name + setting.name.removeprefix(setting.decoder or "")  # what tells several models apart


def sole_model(result: Result) -> str:
    is_sole = len({(setting.model, setting.url) for setting in result.settings}) == 1
    return shortened(result.settings[0].model or "") if is_sole else ""


def writer_of(setting: SettingResult, result: Result) -> str:
    """A model's path stays whole if another's ends alike."""
    if not setting.model:
        return "given texts"
    model = shortened(setting.model)
    if any(other.model != setting.model and shortened(other.model or "") == model for other in result.settings):
        model = setting.model
    return f"{model} with {shortened(str(setting.decoder))}" + (", served" if setting.server else "")


def key_of(index: int) -> str:
    """A to Z, then AA, as a spreadsheet's columns. A number would be read as a rank, or as a decoder's value."""
    return (key_of(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def place_of(key: str) -> int:
    return (26 * (place_of(key[:-1]) + 1) if key[1:] else 0) + ascii_uppercase.index(key[-1])


def letters_of(keys: Iterable[str]) -> str:
    """Only neighbours become a range, as in A–C,F."""
    runs = []
    for _, run in groupby(enumerate(sorted(keys, key=place_of)), lambda each: place_of(each[1]) - each[0]):
        first, *others = (key for _, key in run)
        runs.append(f"{first}–{others[-1]}" if others else first)
    return ",".join(runs)


def together(name: str, labels: Sequence[Label]) -> Label:
    """Of a curve, from those of its settings."""
    return Label(name, letters_of(label.key for label in labels), look=labels[0].look)


class Font:
    """It fits names to a plot, where room is short and some letters are missing."""

    def __init__(self, letter_width: Callable[[str], float | None]) -> None:
        self._letter_width = cache(letter_width)  # in points, or None for a missing letter

    def legible(self, text: str) -> str:
        return _one_gap("".join(_GAP if self._letter_width(letter) is None else letter for letter in one_line(text)))

    def can_show(self, text: str) -> bool:
        return all(self._letter_width(letter) is not None for letter in one_line(text))

    def width(self, text: str) -> float:
        return sum(self._letter_width(letter) or 0 for letter in text)

    def wrapped(self, text: str, room: float) -> list[str]:
        lines = [""]
        for word in _WORD.findall(self.legible(text)):
            if self.width((lines[-1] + word).rstrip()) > room:
                lines.append("")
            lines[-1] += word
        return [line.strip() for line in lines if line.strip()]

    def short_names(self, labels: Sequence[Label], room: float) -> list[str]:
        """The names, if all fit whole. Or else each one's letter, and what sets it apart from the others."""
        names = [self.legible(label.name) for label in labels]
        if all(name == label.name and self.width(name) <= room for name, label in zip(names, labels, strict=True)):
            return names
        holders = defaultdict[str, set[str]](set)  # the names that have each word
        for name in names:
            for word in _WORD.findall(name):
                holders[word.strip(" ,")].add(name)
        keys = [f"{label.key}: " if label.key else "" for label in labels]
        pairs = zip(keys, names, strict=True)
        return [key + self._shortened(name, holders, room - self.width(key)) for key, name in pairs]

    def _shortened(self, name: str, holders: Mapping[str, set[str]], room: float) -> str:
        """The rarest words stay. One that only ever comes with an earlier word says nothing new."""
        if self.width(name) <= room:
            return name
        words = _WORD.findall(name)
        shared = [holders[word.strip(" ,")] for word in words]
        kept = [_GAP] * len(words)
        for at in sorted(range(len(words)), key=lambda at: (shared[at] in shared[:at], len(shared[at]))):
            kept[at] = words[at]
            if self.width(_one_gap("".join(kept))) > room:
                kept[at] = _GAP
        return _one_gap("".join(kept)).strip()


def _one_gap(text: str) -> str:
    return re.sub(f"{_GAP}(?:[\\s,]*{_GAP})+", _GAP, text)
