"""Reading the answer in a text, and comparing it with a task's key."""

import re

from sparsetext.answers.choices import ChoiceCheck
from sparsetext.answers.latex import MathCheck
from sparsetext.answers.numbers import NumberCheck
from sparsetext.answers.statements import stop_place, without_reasoning
from sparsetext.answers.steps import UNNAMED, Check, Grade
from sparsetext.answers.texts import ContainsCheck, ExactCheck
from sparsetext.common.errors import InputError, require_extra

__all__ = ["CHECKS", "UNNAMED", "Check", "Grade", "make_check", "stop_place", "without_reasoning"]

_BUILT_IN = {check.name: check for check in (NumberCheck, ExactCheck, ContainsCheck, ChoiceCheck, MathCheck)}
CHECKS = tuple(_BUILT_IN)


def make_check(name: str, *, extract: str | None = None, all_required: bool = False) -> Check:
    """`extract` is a regular expression whose last match, or that match's first group, is the stated answer."""
    if not (check := _BUILT_IN.get(name.strip().lower())):
        raise InputError(f"There is no check {name!r}. Choose {', '.join(CHECKS)}, or your own as FILE.py:NAME.")
    if all_required and not check.can_require_all:
        raise InputError(f"The check {name!r} reads one answer, and cannot require several. Use choice or contains.")
    if check is MathCheck:
        require_extra("math", "`check: math`", "math_verify")
    return check(None if extract is None else _pattern(extract), all_required)


def _pattern(extract: str) -> re.Pattern[str]:
    if not extract or set(extract) & set("\b\f"):
        raise InputError("`extract` is empty, or YAML took its \\b or \\f for a control code. Put it in single quotes.")
    try:
        return re.compile(extract)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`extract` is not a regular expression: {error}.") from error
