"""Users' own figures and checks. Each is a function of a text and its prompt's record, or FILE.py:NAME."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsetext.answers import UNNAMED, Check, Grade
from sparsetext.common.errors import InputError
from sparsetext.common.study_results import StudyRow
from sparsetext.decoding.from_file import FROM_FILE, load_module
from sparsetext.metrics.catalogue import STUDIED, Metric, own_figure

OwnFunction = Callable[[str, Mapping[str, Any]], Any]


def is_own(given: Any) -> bool:
    return callable(given) or (isinstance(given, str) and ".py" in given.lower())


def own_figures(given: Sequence[Any], home: Path) -> dict[str, Metric]:
    """A figure's key is its function's name, unless a row has that key already."""
    figures: dict[str, Metric] = {}
    for each in given:
        name, function = _function(each, home, "figure")
        is_taken = name in STUDIED or name in StudyRow.__annotations__ or name.startswith("pass_at")
        key = f"own_{name}" if is_taken else name
        key += f"_{len(figures) + 1}" if key in figures else ""  # as two lambdas have one name
        figures[key] = own_figure(function, key)
    return figures


def own_check(given: Any, home: Path) -> Check:
    name, function = _function(given, home, "check")
    return _OwnCheck(given if isinstance(given, str) else name, name, function)


@dataclass(frozen=True)
class _OwnCheck:
    name: str
    function_name: str
    function: OwnFunction

    def read_key(self, value: Any, record: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(str(each).strip() for each in (value if isinstance(value, list) else [value]))

    def grade(self, text: str, keys: Sequence[str], record: Mapping[str, Any], *, finished: bool) -> Grade:
        name = self.function_name
        try:
            return _checked(self.function(text, record))
        except Exception as error:  # whatever the user's own code raises
            raise InputError(
                f"The check {name!r} failed on the prompt {record['id']!r}: {type(error).__name__}: {error}. It must "
                "return true or false, a pair of the answer and that verdict, or None if the text holds no answer."
            ) from error


def _checked(returned: Any) -> Grade:
    answer, correct = returned if isinstance(returned, tuple) else (UNNAMED, returned)
    if returned is None or (answer is None and not correct):
        return Grade(None, False)
    if answer is None or correct not in (True, False):
        raise ValueError(f"it returned {returned!r:.80}")
    return Grade(str(answer), bool(correct))


def _function(given: Any, home: Path, kind: str) -> tuple[str, OwnFunction]:
    if callable(given):
        name, function = getattr(given, "__name__", type(given).__name__).strip("<>"), given
    else:
        match = FROM_FILE.fullmatch(given.strip()) if isinstance(given, str) else None
        if not match or match["settings"]:
            raise InputError(f"Write a {kind} of your own as FILE.py:NAME, with no space, and not as {given!r}.")
        name, file = match["member"], (home / Path(match["path"]).expanduser()).resolve()
        try:
            function = getattr(load_module(file), name)
        except Exception as error:  # whatever the user's own code raises
            raise InputError(f"Cannot load the {kind} {given}: {type(error).__name__}: {error}") from error
    try:
        inspect.signature(function).bind("text", "record")
    except (TypeError, ValueError):
        raise InputError(f"The {kind} {name!r} must be a function of a text and its prompt's record.") from None
    return name, function
