"""Naming a missing extra before any work starts."""

from importlib.util import find_spec

from sparsetext.common.errors import InputError


def require_extra(extra: str, needed_for: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"{needed_for} needs {missing[0]}. Install the `{extra}` extra, in a clone: pip install '.[{extra}]'"
        )
