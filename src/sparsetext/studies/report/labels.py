"""How a setting is known in tables and plots: by its name, by a letter, and by its family's colour and marker."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from sparsetext.decoding.families import FAMILIES
from sparsetext.studies.report.wording import shortened
from sparsetext.studies.result import Result, SettingResult

# In the order of the families, and then for those that are not built in.
_COLOURS = (
    *("#d55e00", "#0072b2", "#6b6b6b", "#222222", "#d99400", "#c2479a", "#009e73"),
    *("#8c6d31", "#7a4fc9", "#3aa7e0", "#b22222", "#7a9a01", "#00707a", "#3b3f9e"),
    *("#5d7f99", "#7b2d5e", "#4f7942", "#e8647c", "#b8a000", "#5a3a22"),
)
_MARKERS = "so<XP^Dp>vdx+1"
_FILLS = "full", "none", "left", "right", "top", "bottom"
_DASHES = "-", "--", ":", "-."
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

    def look(self, family: str, curve: Hashable) -> Look:
        curves = self._curves.setdefault(family, [])
        if curve not in curves:
            curves.append(curve)
        place = list(self._curves).index(family)
        colours = _COLOURS if place < len(_COLOURS) else _COLOURS[len(FAMILIES) :]
        rounds, marker = divmod(place, len(_MARKERS))  # a marker that comes round again gets another fill
        return Look(family, colours[place % len(colours)], _MARKERS[marker], rounds + curves.index(curve))

    def look_of(self, setting: SettingResult, curve: Hashable) -> Look:
        if setting.family:
            return self.look(setting.family.partition("@")[0], curve)
        return self.look(f"texts of {setting.system}", curve)._replace(family="")


def labelled(result: Result, palette: Palette) -> Settings:
    """In a study, a curve is a system's family or, where that is crossed with temperatures, each of its values."""
    rules = Counter((setting.system, rule_of(setting)) for setting in result.settings)
    settings = {}
    for place, setting in enumerate(result.settings):
        rule = setting.system, rule_of(setting)
        curve = rule if rules[rule] > 1 else setting.system
        look = palette.look_of(setting, sweep_name(setting) if result.blocks else curve)
        name = writer_of(setting) if result.disagreement else setting.name
        # One model for all is named once, in the report's context.
        about = (setting.decoder or "") if sole_model(result) else writer_of(setting)
        settings[Label(name, key_of(place), "" if about in name else about, look)] = setting
    return settings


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


def writer_of(setting: SettingResult) -> str:
    if not setting.model:
        return "given texts"
    return shortened(f"{setting.model} with {setting.decoder}") + (", served" if setting.server else "")


def key_of(index: int) -> str:
    """A to Z, then AA, as a spreadsheet's columns. A number would be read as a rank, or as a decoder's value."""
    return (key_of(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def together(name: str, labels: Sequence[Label]) -> Label:
    """Of a curve, from those of its settings."""
    first, last = labels[0], labels[-1]
    return Label(name, f"{first.key}–{last.key}" if labels[1:] else first.key, look=first.look)
