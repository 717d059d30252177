"""Finding the answer in a text, and checking it against the right one."""

import decimal
import re
import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sparsetext.metrics.text import tidy, words

UNNAMED = ""  # the answer of a text that has one, which its check does not single out


class Checked(NamedTuple):
    answer: str | None  # None if the text holds none, which is wrong
    correct: bool


@dataclass(frozen=True)
class Check:
    name: str
    # From a text, the right answers as `read` gave them, and the record.
    verdict: Callable[[str, Sequence[str], Mapping[str, Any]], Checked]
    read: Callable[[str], str | None] = str  # a right answer; None if it cannot be one
    expects: str = "a value"


# Repeats are bounded, so that a model's loop of spaces or digits costs linear time.
_DECORATION = r"(?:[\s*_:$€£¥₹~≈]|\\[$(\[]|\\(?:text|math)\w{0,4}\{){0,12}"
_MARKER = r"####|\\boxed\s?\{|\banswer(?: is\b|\**:)|(?:^|(?<=[.!?] ))(?-i:A):"
_UNSIGNED = r"(?:\d{1,3}(?:(?:,|\{,\}|\\,|[\u00a0\u202f])\d{3}(?!\d)){1,30}|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?"
_NUMBER = re.compile(
    rf"(?:(?<![\w)%-])(?P<minus>[-−–])(?:\\?[$€£¥₹])?)?"
    rf"(?:\\[dt]?frac\{{(?P<top>-?\d+)\}}\{{(?P<bottom>\d+)\}}"
    rf"|(?P<digits>{_UNSIGNED}(?:[eE][-+]?\d{{1,3}}(?!\d))?)(?:/(?P<divisor>\d+)(?![.,/]?\d))?)"
)
# "The answer is" may go on in words. The other markers also open headings and whole solutions.
_BEFORE_A_NUMBER = re.compile(
    rf"\banswer is\b[^\n.!?]{{0,80}}?(?=(?:[-−–]\\?\$?)?(?:\.?\d|\\[dt]?frac))|(?:{_MARKER}){_DECORATION}", re.I | re.M
)
_SUM = re.compile(r"(?:(?:[-−+*×x/÷()$\d, ]|\.\d|\\times|\\div|\\cdot){1,80}=[ $*]{0,4}){1,8}")
_DECIMAL_COMMA = re.compile(r"\s*-?(?:0,\d+|[\d.]+,(?:\d\d?|\d{4,})|\d+\.\d{3},\d+|\d+(?: \d{3})+)\s*")
# A ledger's negative numbers, and a spreadsheet's errors such as #DIV/0!.
_FROM_A_SHEET = re.compile(r"\s*(?:\([$€£¥₹]?[\d.,]+\)|[\d.,]+-|#[A-Z].*)\s*")
_ARITHMETIC = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])

_LETTER = r"(?:(?![AI] (?!because|since|as\b|is\b)[a-z])[A-J]|[a-j](?![ \t]*\w))(?![\w'’]|\.\w)"  # noqa: RUF001
_MARKED_CHOICE = re.compile(rf"(?im:{_MARKER}){_DECORATION}(?i:option |choice )?[(\[]?({_LETTER})")
_OPENING_CHOICE = re.compile(rf"{_DECORATION}[(\[]?({_LETTER})(?:[).:*\]]|[ \t]*(?:\n|$))")
_BRACKETED_CHOICE = re.compile(r"\(([A-J])\)")
_MATH_SECONDS = 5


def find_number(text: str) -> str | None:
    """The number after the last marker that has one, or else the last number. Equal numbers are spelled alike."""
    for marker in reversed(list(_BEFORE_A_NUMBER.finditer(text))):
        worked = _SUM.match(text, marker.end())  # as in "the answer is 7 + 5 = 12"
        if found := _NUMBER.match(text, (worked or marker).end()):
            return _value(found)
    numbers = list(_NUMBER.finditer(text))
    return _value(numbers[-1]) if numbers else None


def _value(found: re.Match[str]) -> str:
    top = decimal.Decimal(found["top"] or re.sub(r"[^\d.eE+-]", "", found["digits"]))
    value = _ARITHMETIC.divide(top, decimal.Decimal(found["bottom"] or found["divisor"] or 1))
    value = _ARITHMETIC.normalize(_ARITHMETIC.minus(value) if found["minus"] else value)
    return format(value, "f" if abs(value.adjusted()) < _ARITHMETIC.prec else "e")


def _right_number(given: str) -> str | None:
    return None if _DECIMAL_COMMA.fullmatch(given) or _FROM_A_SHEET.fullmatch(given) else find_number(given)


def find_choice(text: str) -> str | None:
    """The letter after the last marker, or one that opens the text, or the only one in brackets."""
    if marked := _MARKED_CHOICE.findall(text):
        return str(marked[-1].upper())
    if opening := _OPENING_CHOICE.match(text):
        return opening[1].upper()
    bracketed = set(_BRACKETED_CHOICE.findall(text))
    return bracketed.pop() if len(bracketed) == 1 else None


def _plain(text: str) -> str | None:
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split()).rstrip(".。 ") or None


def _by_equality(find: Callable[[str], str | None]) -> Callable[..., Checked]:
    return lambda text, right, _: Checked(answer := find(text), answer in right)


def _spaced_words(text: str) -> str | None:
    """A decimal stays one word, or 3.5 would contain 5."""
    return " ".join(words(re.sub(r"(?<=\d)[.,](?=\d)", "_", text))) or None


def _contains(text: str, right: Sequence[str], _: object) -> Checked:
    said = _spaced_words(text)
    found = next((each for each in right if f" {each} " in f" {said or ''} "), None)
    return Checked(found or (said and UNNAMED), found is not None)


def _math_seconds() -> Any:
    """Its time limit is a signal, which only the main thread can get."""
    return _MATH_SECONDS if threading.current_thread() is threading.main_thread() else None


def _expression(text: str) -> Any:
    from math_verify import parse

    found = parse(text, fallback_mode="no_fallback", parsing_timeout=_math_seconds())
    return found[0] if found else None


@lru_cache(maxsize=1024)
def _right_expression(given: str) -> Any:
    """Data sets give either bare LaTeX or a whole solution."""
    return _expression(given if re.search(r"(?<!\\)\$.*\$|\\boxed|####|\\[(\[]|\n", given) else f"${given}$")


def _math(text: str, right: Sequence[str], _: object) -> Checked:
    from math_verify import verify

    if (found := _expression(text)) is None:
        return Checked(None, False)
    correct = any(verify(_right_expression(each), found, timeout_seconds=_math_seconds()) for each in right)
    try:
        spelled = str(found)
    except ValueError:  # more digits than Python prints
        return Checked(None, False)
    return Checked(find_number(spelled) if _NUMBER.fullmatch(spelled) else spelled, correct)


CHECKS = {
    check.name: check
    for check in (
        Check("number", _by_equality(find_number), _right_number, "a number, such as 1200.5"),
        Check("exact", _by_equality(_plain), _plain, "a text"),
        Check("contains", _contains, _spaced_words, "a word or more"),
        Check("choice", _by_equality(find_choice), find_choice, "a letter from A to J"),
        Check("math", _math, lambda given: None if _right_expression(given) is None else given, "LaTeX or a number"),
    )
}
