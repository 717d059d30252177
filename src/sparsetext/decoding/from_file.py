"""`--decoder FILE.py:NAME`. Only here is code loaded by its name, so no checkpoint or prompt can ask for it."""

import functools
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from sparsetext.common.errors import InputError
from sparsetext.common.user_code import UserCode, users_mistakes
from sparsetext.decoding.families import Family, Spec
from sparsetext.decoding.specs import member_of

FROM_FILE = re.compile(r"(?P<name>(?P<path>.+\.py):(?P<member>\w+))(?P<settings>[:@].*)?", re.IGNORECASE)


def decoder(typed: str | None, folder: Path = Path()) -> str | Spec | None:
    """A built-in spec stays as it is. A file is looked for from `folder`."""
    match = FROM_FILE.fullmatch(typed or "")
    return member_of(_family(match["name"], folder), match["settings"] or "", match[0]) if match else typed


def decoders(typed: Sequence[str] | None) -> list[str | Spec] | None:
    return [decoder(each) or each for each in typed] if typed else None


def families(typed: Sequence[str] | None) -> list[str | Spec] | None:
    def loaded(name: str) -> str | Spec:
        match = FROM_FILE.fullmatch(name)
        if not match or (match["settings"] or "").startswith(":"):
            return name
        return held_temperature(_family(match["name"]), match["settings"] or "")

    return list(map(loaded, typed)) if typed else None


def held_temperature(family: Family, typed: str) -> Spec:
    """A whole family, at the temperature that its name may end in."""
    _, has_temperature, temperature = typed.rpartition("@")
    if not has_temperature:
        return Spec(family)
    example = f":{family.values.example}" if family.values else ""
    return member_of(family, f"{example}@{temperature}", typed)._replace(value=None)


def _family(name: str, folder: Path = Path()) -> Family:
    path, _, member = name.rpartition(":")
    file = (folder / Path(path).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"{path} does not exist, so it holds no sampler {member!r}.")
    with users_mistakes(f"Cannot load {name}"):
        module = UserCode(file).run()
    return _member(module, member, name)


@functools.cache
def _member(module: ModuleType, member: str, name: str) -> Family:
    """It is named as it was typed, so that the specs in a result can be typed again."""
    from transformers import LogitsProcessorList

    from sparsetext.decoding.custom import as_family, renamed

    sampler = getattr(module, member, None)
    if inspect.isclass(sampler):
        with users_mistakes(f"Cannot load {name}", "A class must take no arguments. Or name an instance of it."):
            sampler = sampler()
    if isinstance(sampler, list | tuple) and sampler and all(map(callable, sampler)):
        sampler = LogitsProcessorList(sampler)
    if not callable(sampler):
        raise InputError(
            f"{Path(str(module.__file__)).name} has no sampler called {member!r}. "
            "Name a function, a family, a logits processor or a list of processors in it."
        )
    return renamed(as_family(sampler), name)
