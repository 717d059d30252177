"""`--decoder FILE.py:NAME`. Only here is code loaded by its name, so no checkpoint or prompt can ask for it."""

import functools
import inspect
import re
import sys
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from sparsetext.common.errors import InputError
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
    return _loaded(file, file.stat().st_mtime_ns, member, name)


@functools.cache
def _loaded(file: Path, modified: int, member: str, name: str) -> Family:
    """It is named as it was typed, so that the specs in a result can be typed again."""
    from sparsetext.decoding.custom import as_family, renamed

    try:
        sampler = getattr(load_module(file), member, None)
        sampler = sampler() if inspect.isclass(sampler) else sampler
    except Exception as error:  # whatever the user's own code raises
        raise InputError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
    if not callable(sampler):
        raise InputError(f"{file.name} has no sampler called {member!r}. Name a function or a family in it.")
    return renamed(as_family(sampler), name)


def load_module(file: Path) -> ModuleType:
    """Run a user's file, once until it changes."""
    return _run_file(file, file.stat().st_mtime_ns)


@functools.cache
def _run_file(file: Path, modified: int) -> ModuleType:
    spec = spec_from_file_location(f"sparsetext_sampler_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)  # a dataclass looks its module up
    spec.loader.exec_module(module)
    return module
