"""What a study's file asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from sparsetext.common.checks import LIMITS, check_positive
from sparsetext.common.errors import InputError
from sparsetext.data.cases import PREFIX_WORDS
from sparsetext.data.corpus import Location
from sparsetext.data.settings_file import check_known, converted, normal_settings, read_settings
from sparsetext.data.task import TaskSettings
from sparsetext.evaluation.referee import QUESTION
from sparsetext.evaluation.rows import TRUE_TEXT as TRUE_TEXT
from sparsetext.generation.streaming import check_stops

_MOST_REQUESTS = 1024  # under way at once, each with a thread


@dataclass
class ModelSettings:
    """A local model, or one that a server has."""

    model: str | None = None
    url: str | None = None
    key_variable: str | None = None  # the environment variable that holds the server's key

    def __post_init__(self) -> None:
        _convert(self)
        if self.url is not None and not self.model:
            raise InputError("A `url` needs a `model`, the name by which its server knows it.")
        if self.key_variable and self.url is None:
            raise InputError("`key-variable` is for a model at a `url`.")


_Settings = TypeVar("_Settings", bound=ModelSettings)


@dataclass
class RefereeSettings(ModelSettings):
    question: str = QUESTION
    max_new_tokens: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(max_new_tokens=self.max_new_tokens)
        if not self.model:
            raise InputError("Give it a `model`.")


@dataclass
class System(ModelSettings):
    decoder: Any = None  # one or a list
    temperature: Any = None  # one or a list, with which each decoder is crossed
    beams: int | None = None
    discriminators: str | None = None
    texts: str | None = None
    encoding: str | None = None  # of the texts

    def __post_init__(self) -> None:
        super().__post_init__()
        self.temperature = None if self.temperature is None else _temperatures(self.temperature)
        if (self.model is None) == (self.texts is None):
            raise InputError("Give it either a `model` or a file of `texts`.")
        searches = self.beams is not None or self.discriminators is not None
        if self.texts and (searches or self.decoder is not None or self.temperature):
            raise InputError("Texts from another tool take no `decoder`, `temperature`, `beams` or `discriminators`.")
        if self.url and searches:
            raise InputError("A model at a `url` takes no `beams` or `discriminators`.")
        if self.encoding and not self.texts:
            raise InputError("Its `encoding` is that of a file of `texts`. The data's stands beside `data`.")


@dataclass
class Plan(TaskSettings):
    data: Any = None
    systems: Any = None  # by name
    prompts: int = 64
    seeds: int = 1
    max_new_tokens: int = 60
    prefix_words: int = PREFIX_WORDS
    stop: Any = None
    judge: str | None = None
    mauve: str | None = None
    referee: Any = None
    figures: Any = None  # the user's own
    lead: str | None = None
    baseline: str | None = None
    batch_size: int = 16
    device: str | None = None
    dtype: str | None = field(default=None, metadata={"choices": ("float32", "bfloat16", "float16")})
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
        self.systems = {_name(name): _entry(System, f"System {name!r}", entry) for name, entry in self.systems.items()}
        if self.referee is not None:
            entry = self.referee if not isinstance(self.referee, str | Path) else {"model": self.referee}
            self.referee = _entry(RefereeSettings, "The referee", entry)
        self.figures = _listed(self.figures)
        is_served = any(each and each.url for each in (*self.systems.values(), self.referee))
        if is_served and self.batch_size > _MOST_REQUESTS:
            raise InputError(f"A server gets `batch-size` requests at once, so it can be at most {_MOST_REQUESTS:,}.")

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


def _entry(kind: type[_Settings], label: str, entry: Any) -> _Settings:
    try:
        if not isinstance(entry, Mapping):
            forms = "{model: NAME, decoder: SPEC} or {texts: FILE}" if kind is System else "{model: NAME}"
            raise InputError(f"Write it as {forms}.")
        settings = normal_settings(entry, "It")
        if settings.keys() & {"key", "api_key"}:
            raise InputError("A key never goes into the file. Name its environment variable with `key-variable`.")
        check_known(settings, kind, "setting")
        return kind(**settings)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def _temperatures(given: Any) -> list[float]:
    try:
        found = [float(str(each)) for each in _listed(given)]
    except ValueError:
        found = []
    if not found or not all(1e-6 <= each <= 1e6 for each in found):
        raise InputError("`temperature` must be a number above 0, or a list such as [0.7, 1.5]. For 0, use greedy.")
    if len(set(found)) < len(found):
        raise InputError("`temperature` has a value twice. Remove one.")
    return found
