"""The check `math`, through `math-verify`."""

import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from sparsetext.answers.numbers import NumberCheck, whole_number
from sparsetext.answers.statements import LONGEST, REASON, Statement
from sparsetext.answers.steps import NO_ANSWER, Grade, Record

if TYPE_CHECKING:
    from sympy import Basic

_SECONDS = 5
_LONGEST_FORMULA = 400
_DELIMITED = re.compile(r"(?<!\\)\$.*\$|\\[(\[]", re.S)
_PROSE = re.compile(r"(?<![\\\w{])[A-Za-z]{3,}+(?![^{}]*\})(?!\w*\()")
_FORMULA = re.compile(r"\\[a-z(\[]|\$[^$\d][^$]*\$|\$[^$ ]+\$|\^")


class MathCheck(NumberCheck):
    """Prose without a formula is read as `number` reads it."""

    name = "math"
    expects = "LaTeX, a number, or a solution with its answer in a box"

    def key(self, text: str, record: Record) -> str | None:
        is_unclear = len(text) > LONGEST or len(_PROSE.findall(text)) > 3 or re.search(r"\d\.\d+\.\d", text)
        return None if is_unclear or (not whole_number(text) and _expression(text) is None) else text

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        text = statement.sentence
        if not statement.is_enclosed:
            text = re.split(REASON, text, maxsplit=1)[0].replace("**", "")
        if re.search(r"\bor\b", text) and not any(re.search(r"\bor\b|,|\\pm", key) for key in keys):
            return NO_ANSWER
        if _PROSE.search(text) and (statement.may_open_solution or not _DELIMITED.search(text)):
            number = super().stated(statement, keys, record)
            if number:
                return _graded(number.answer, keys)
            if not statement.is_enclosed:
                return None
        grade = _graded(text, keys)
        return grade if grade.answer else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        tail = text if len(text) <= LONGEST else text[-LONGEST:].partition("\n")[2]
        if _PROSE.search(tail) and not _FORMULA.search(tail):
            return _graded(super().unstated(tail, keys, record).answer, keys)
        return _graded(tail, keys)


def _graded(text: str | None, keys: Sequence[str]) -> Grade:
    """A right answer is spelled as its key. Plain numbers mostly need no parser, which is slow."""
    if not text:
        return NO_ANSWER
    value = whole_number(text)
    key_values = [whole_number(key) for key in keys]
    if value and (value in key_values or all(each and "." not in each for each in key_values)):
        return Grade(value, value in key_values)
    if (expression := _expression(text)) is None:
        return NO_ANSWER
    for key, key_value in zip(keys, key_values, strict=True):
        if _are_equal(_expression(key), expression):
            return Grade(key_value or _spelled(_expression(key)), True)
    return Grade(value or _spelled(expression), False)


def _time_limit() -> int | None:
    """It is a signal, which only the main thread can get."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@lru_cache(maxsize=4096)
def _expression(text: str) -> "Basic | None":
    from math_verify import parse

    text = re.sub(r"(?<=\d)(?:,\\!|\{,\})(?=\d{3})", "", text)
    if len(text) > _LONGEST_FORMULA and not _DELIMITED.search(text):
        return None
    latex = text if _DELIMITED.search(text) else f"$\\boxed{{{text}}}$"
    parsed = parse(latex, fallback_mode="no_fallback", parsing_timeout=_time_limit())
    return parsed[0] if parsed else None


def _are_equal(key: "Basic", answer: "Basic") -> bool:
    from math_verify import verify

    return verify(key, answer, timeout_seconds=_time_limit()) and not _tiny_values_differ(key, answer)


def _tiny_values_differ(key: "Basic", answer: "Basic") -> bool:
    """`math-verify` rounds to six decimals, so it takes all tiny values for equal."""
    key, answer = (getattr(side, "rhs", side) for side in (key, answer))
    if all(getattr(side, "is_number", False) and side.is_finite for side in (key, answer)):
        size = max(abs(key).evalf(), abs(answer).evalf())
        return bool(size < 1e-3 and abs(key - answer).evalf() > 1e-4 * size)
    parts = zip(getattr(key, "args", ()), getattr(answer, "args", ()), strict=False)
    return type(key) is type(answer) and any(_tiny_values_differ(*pair) for pair in parts)


def _spelled(expression: "Basic") -> str | None:
    try:
        spelled = str(expression)
    except (ValueError, RecursionError):  # too long or too deep to print
        return None
    return whole_number(spelled[:LONGEST]) or spelled
