"""The two ways a job fails without it being a bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """Something the caller supplied cannot be used. The message names the cause and the fix."""


class TrainingStopped(RuntimeError):
    """Training could not go on. The message says why, and which checkpoint to resume from."""


@contextmanager
def naming(culprit: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit}: {error}") from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")


def require_extra(extra: str, needed_for: str, *modules: str) -> None:
    """Call it before any work starts."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"{needed_for} needs {missing[0]}. Install the `{extra}` extra, in a clone: pip install '.[{extra}]'"
        )
