"""What a study's file asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sparsetext.common.checks import LIMITS, check_positive
from sparsetext.common.errors import InputError
from sparsetext.data.cases import PREFIX_WORDS
from sparsetext.data.corpus import Location
from sparsetext.data.settings_file import check_known, converted, normal_settings, read_settings
from sparsetext.evaluation.rows import TRUE_TEXT as TRUE_TEXT
from sparsetext.generation.streaming import check_stops


@dataclass
class System:
    model: str | None = None
    decoder: Any = None  # one or a list
    beams: int | None = None
    discriminators: str | None = None
    texts: str | None = None
    encoding: str | None = None  # of the texts

    def __post_init__(self) -> None:
        _convert(self)
        if (self.model is None) == (self.texts is None):
            raise InputError("Give it either a `model` or a file of `texts`.")
        if self.texts and any(given is not None for given in (self.decoder, self.beams, self.discriminators)):
            raise InputError("Texts from another tool take no `decoder`, `beams` or `discriminators`.")
        if self.encoding and not self.texts:
            raise InputError("Its `encoding` is that of a file of `texts`. The data's stands beside `data`.")


@dataclass
class Plan:
    data: Any = None
    systems: Any = None  # by name
    prompts: int = 64
    seeds: int = 1
    max_new_tokens: int = 60
    prefix_words: int = PREFIX_WORDS
    chat: bool = False
    stop: Any = None
    judge: str | None = None
    mauve: str | None = None
    baseline: str | None = None
    batch_size: int = 16
    device: str | None = None
    encoding: str = "utf-8"
    text_column: str | None = None
    split: str | None = None
    home: Path = field(default=Path(), init=False)  # paths start here

    def __post_init__(self) -> None:
        _convert(self)
        counts = "prompts", "seeds", "max_new_tokens", "prefix_words", "batch_size"
        check_positive(**{name: getattr(self, name) for name in counts})
        if self.prompts * self.seeds > LIMITS["samples"]:
            raise InputError(f"A system makes at most {LIMITS['samples']:,} samples: lower `prompts` or `seeds`.")
        self.stop = check_stops(self.stop if isinstance(self.stop, list | tuple | None) else [self.stop])
        if self.data is None or not isinstance(self.systems, Mapping) or not self.systems:
            raise InputError("A study needs `data`, and `systems` by name, such as `mine: {model: my-model}`.")
        self.systems = {_name(name): _system(name, entry) for name, entry in self.systems.items()}

    def path(self, given: str) -> Path:
        return self.home / Path(given).expanduser()

    def located(self, given: str) -> str:
        """A path from the study's file or, where there is none, a hub name."""
        path = self.path(given)
        return str(path) if path.exists() or given.startswith((".", "~")) or Path(given).exists() else given

    def sources(self) -> Any:
        """Python may give data in memory too."""
        listed = [self.data] if isinstance(self.data, str | Path) else self.data
        if isinstance(listed, list) and all(isinstance(item, str | Path) for item in listed):
            return [Location(self.located(str(item))) for item in listed]
        if isinstance(listed, Mapping | int | float):
            raise InputError("`data` must be a file, a folder, a hub data set, or a list of those.")
        return listed


def read_plan(config: str | Path | Mapping[str, Any]) -> Plan:
    path = None if isinstance(config, Mapping) else Path(config).expanduser()
    settings = normal_settings(config, "The study") if isinstance(config, Mapping) else read_settings(Path(path or ""))
    check_known(settings, Plan, "study setting")
    plan = Plan(**settings)
    plan.home = path.parent if path else plan.home
    return plan


def _convert(settings: Any) -> None:
    for setting in fields(settings):
        if setting.init:
            value = getattr(settings, setting.name)
            if isinstance(value, list) and setting.type is not Any:
                raise InputError(f"{setting.name} takes one value, not a list.")
            setattr(settings, setting.name, converted(setting, os.fspath(value) if isinstance(value, Path) else value))


def _name(name: Any) -> str:
    if isinstance(name, bool) or not isinstance(name, str | int | float) or str(name).strip() in ("", TRUE_TEXT):
        raise InputError(f"A system cannot be called {name!r}. Choose another name, or put it in quotes.")
    return str(name)


def _system(name: Any, entry: Any) -> System:
    try:
        if not isinstance(entry, Mapping):
            raise InputError("Write it as {model: NAME, decoder: SPEC} or {texts: FILE}.")
        settings = normal_settings(entry, "It")
        check_known(settings, System, "setting")
        return System(**settings)
    except InputError as error:
        raise InputError(f"System {name!r}: {error}") from None
