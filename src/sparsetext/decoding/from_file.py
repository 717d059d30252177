"""`--decoder FILE.py:NAME`. Only here is code loaded by its name, so no checkpoint or prompt can ask for it."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from sparsetext.common.errors import InputError
from sparsetext.common.user_code import UserCode, users_mistakes
from sparsetext.decoding.families import Family, Spec
from sparsetext.decoding.specs import files_in, parse_family, parse_spec


def decoder(typed: str | None, folder: Path = Path()) -> str | Spec | None:
    """A built-in spec stays as it is. A file is looked for from `folder`."""
    return parse_spec(typed, lambda name: _family(name, folder)) if typed and files_in(typed) else typed


def decoders(typed: Sequence[str] | None) -> list[str | Spec] | None:
    return [decoder(each) or each for each in typed] if typed else None


def families(typed: Sequence[str] | None) -> list[str | Spec] | None:
    return [parse_family(each, _family) if files_in(each) else each for each in typed] if typed else None


def _family(name: str, folder: Path = Path()) -> Family:
    path, _, member = name.rpartition(":")
    file = (folder / Path(path).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"{path} does not exist, so it holds no sampler {member!r}.")
    with users_mistakes(f"Cannot load {name}"):
        code = UserCode(file)
        module = code.run()
    return _member(module, member, name, code.version)


@functools.cache
def _member(module: ModuleType, member: str, name: str, version: str) -> Family:
    """It is named as it was typed, so that the specs in a result can be typed again."""
    from sparsetext.decoding.custom import as_family

    sampler = getattr(module, member, None)
    if inspect.isclass(sampler):
        with users_mistakes(f"Cannot load {name}", "A class must take no arguments. Or name an instance of it."):
            sampler = sampler()
    if not (callable(sampler) or isinstance(sampler, list)):
        raise InputError(
            f"{Path(str(module.__file__)).name} has no sampler called {member!r}. "
            "Name a function, a family, a logits processor or a list of processors in it."
        )
    return replace(as_family(sampler), name=name, version=version)
