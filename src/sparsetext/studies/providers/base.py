"""What a provider is, and how the entries of `systems` find theirs."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from sparsetext.common.errors import InputError
from sparsetext.data.settings_file import normal_settings
from sparsetext.studies.config import System
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.result import SettingResult
from sparsetext.studies.samples import Sample, Setting

_System = TypeVar("_System", bound=System)
_Provider = TypeVar("_Provider", bound="type[Provider[Any]]")


@dataclass(eq=False, slots=True)
class Request:
    setting: Setting
    prompt: Prompt
    seed: int
    max_new_tokens: int
    stops: Sequence[str]
    shard: int = 0  # samples of one shard are batched together, whoever writes them and whenever
    is_coupled: bool = True  # a local model draws it with the Gumbel noise that all settings share
    on_token: Callable[[], None] = lambda: None  # a slow provider calls it, so that the time left is known soon


SaveSamples = Callable[[Mapping[Request, Sample]], None]


class Provider(Generic[_System]):
    """Making one must be cheap. Systems whose providers have one `location` share the first of them."""

    uses_all_ranks = False

    def __init__(self, study: Study, system: _System) -> None:
        self.study = study
        self.system = system
        self.location = system.model_dump_json()

    def answered_ids(self) -> Set[str] | None:
        """If it has texts for only some prompts."""
        return None

    def settings(self, name: str, system: _System) -> list[Setting]:
        """This checks all that can be checked before the work starts. A setting with samples is not written."""
        return [Setting(SettingResult(name=name, system=name), identity=self.location)]

    def check(self, prompts: Sequence[Prompt]) -> None:
        """Refuse those that it could not write after."""

    def score_tokens(self, settings: Sequence[Setting]) -> None:
        """Give the settings their next-token metrics, if it has the logits for that."""

    def write(self, requests: Sequence[Request], save: SaveSamples) -> None:
        """Save samples as soon as they are finished, so that an interrupted run keeps them."""
        raise NotImplementedError


_PROVIDERS: dict[type[System], type[Provider[Any]]] = {}
_SYSTEMS: dict[str, type[System]] = {}  # by the key that selects it


def provider(system: type[System], key: str | None = None) -> Callable[[_Provider], _Provider]:
    """In a study's file, a system that has the `key` is of this kind."""

    def register(kind: _Provider) -> _Provider:
        _PROVIDERS[system] = kind
        if key:
            _SYSTEMS[key] = system
        return kind

    return register


@cache
def _import_providers() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")


def read_system(entry: object) -> System:
    _import_providers()
    if not isinstance(entry, Mapping):
        raise InputError("Write it as {model: NAME, decoder: SPEC} or {texts: FILE}.")
    keys = normal_settings(entry, "It")
    if keys.keys() & {"key", "api_key"}:
        raise InputError("A key never goes into the file. Name its environment variable with `key-variable`.")
    # Other kinds of system may have a `model` too.
    selector = min(keys.keys() & _SYSTEMS.keys(), key=lambda key: (key == "model", key), default=None)
    if selector is None:
        raise InputError(f"Give it one of {', '.join(f'`{key}`' for key in _SYSTEMS)}.")
    kind = _SYSTEMS[selector]
    for key in sorted(keys.keys() - kind.model_fields.keys()):
        if any(key in other.model_fields for other in _SYSTEMS.values()):
            raise InputError(f"A system that is given by its `{selector}` takes no `{key.replace('_', '-')}`.")
    return kind(**keys)


def open_provider(study: Study, system: System) -> Provider[Any]:
    return _PROVIDERS[type(system)](study, system)
