"""The checks. Each reads a text in the same steps, and differs in what it takes for an answer and how it compares."""

import re
import threading
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pydantic import JsonValue

from sparsetext.answers import choices, numbers
from sparsetext.answers.statements import (
    LONGEST,
    SENTENCE_END,
    Statement,
    breaks_off,
    conclusion,
    statements,
    without_markup,
    without_reasoning,
)
from sparsetext.common.errors import InputError
from sparsetext.common.extras import require_extra
from sparsetext.common.text import tidy, words

if TYPE_CHECKING:
    from sympy import Basic

Record = Mapping[str, JsonValue]
UNNAMED = ""  # the answer of a text that has one, which its check does not single out


class Grade(NamedTuple):
    answer: str | None  # None if the text holds none, which is wrong
    correct: bool


NO_ANSWER = Grade(None, False)


class Check(Protocol):
    @property
    def name(self) -> str: ...

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        """The right answers in a record's answer field, or an InputError that says what is expected."""

    def grade(self, text: str, keys: Sequence[str], record: Record, *, finished: bool) -> Grade:
        """A text that the cap cut is not `finished`, and has an answer only if it stated one."""


class _BuiltIn:
    name: str
    expects: str
    can_require_all = False

    def __init__(self, extract: re.Pattern[str] | None, all_required: bool) -> None:
        self.extract = extract
        self.all_required = all_required

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        keys = []
        for each in value if isinstance(value, list) and value else [value]:
            typed = tidy(str(int(each) if isinstance(each, float) and each.is_integer() else each)).strip()
            # A key is one value, or a solution that states one.
            candidates = [statement.text for statement in statements(typed)][:1] or [conclusion(typed)]
            key = self.key(candidates[0], record) if isinstance(each, str | int | float) and each == each else None
            if not key:
                raise InputError(
                    f"the check {self.name!r} cannot read the answer {typed[:80]!r}. It expects {self.expects}. "
                    "Correct the answer, or choose another `check`."
                )
            keys.append(key)
        return tuple(dict.fromkeys(keys))

    def grade(self, text: str, keys: Sequence[str], record: Record, *, finished: bool) -> Grade:
        reply = without_reasoning(text)
        for statement in self._statements(reply):
            if statement.text and (grade := self.stated(statement, keys, record)):
                return grade
        if finished and not self.extract:
            return self.unstated(conclusion(_tidy(reply)), keys, record)
        return NO_ANSWER

    def _statements(self, reply: str) -> Iterable[Statement]:
        if not self.extract:
            return statements(_tidy(reply))
        last = list(self.extract.finditer(reply))[-1:]
        return [Statement(_tidy(next(filter(None, m.groups() or [m[0]]), ""))[:LONGEST].strip()) for m in last]

    def key(self, text: str, record: Record) -> str | None:
        raise NotImplementedError

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """None if the statement names no answer of this kind, so that an earlier one counts."""
        raise NotImplementedError

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        raise NotImplementedError


def _tidy(text: str) -> str:
    """`tidy` would turn the narrow space that groups digits into one that parts two numbers."""
    return tidy(text if text.isascii() else re.sub(r"(?<=\d)[\u00a0\u202f](?=\d{3}\b)", ",", text))


class _Number(_BuiltIn):
    name = "number"
    expects = "one number, such as 1200.5 or 3/4, or a solution that ends in `#### 18`"

    def key(self, text: str, record: Record) -> str | None:
        return numbers.whole_number(text[:LONGEST])

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        number = numbers.stated_number(statement)
        if number == numbers.HEDGE:
            return NO_ANSWER
        return Grade(number, number in keys) if number else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        number = numbers.last_number(text)
        return Grade(number, number in keys)


class _Choice(_BuiltIn):
    name = "choice"
    expects = "an option's letter, label or text. A bare number is no label, as it may count from 0 or from 1"
    can_require_all = True

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        return tuple(dict.fromkeys("".join(super().read_key(value, record))))

    def key(self, text: str, record: Record) -> str | None:
        options = choices.options_of(record)
        if text not in dict(options) and text.isdecimal() and len(text) < 3 and int(text) <= len(options):
            return None
        letters, rest = choices.opening_letters(text, several=self.all_required)
        is_whole = not rest or (len(letters) == 1 and re.match(r"\(.\)|.[.):]", text))
        if text in dict(options) or not is_whole:
            letters = _letters_by_name(text, options)
        if (len(letters) > 1 and (" or " in text or not self.all_required)) or not letters <= _offered(options):
            return None
        return "".join(sorted(letters))

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        letters, rest = choices.opening_letters(statement.text, several=self.all_required)
        if letters:
            rest = SENTENCE_END.split(f" {rest}", maxsplit=1)[0]
            letters |= set(re.findall(r"\bor \(([A-Z])\)", rest))
        elif not statement.may_open_solution:
            letters = choices.mentioned_letters(statement.sentence)
        letters = letters or _letters_by_name(statement.sentence, choices.options_of(record))
        is_stated = letters or re.match(r"\W*(?:none|neither)\b", statement.text, re.I)
        return self._graded(letters, statement.sentence, keys) if is_stated else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        first_line = text.partition("\n")[0][:LONGEST]
        letters, rest = choices.opening_letters(first_line, several=self.all_required)
        if not letters or rest.strip(".):"):
            options = choices.options_of(record)
            letters = choices.concluding_letters(text) & _offered(options) or _letters_by_name(text, options)
        return self._graded(letters, first_line, keys)

    def _graded(self, letters: set[str], sentence: str, keys: Sequence[str]) -> Grade:
        if not letters or (len(letters) > 1 and (not self.all_required or re.search(r"\bor \W*[A-Z]\b", sentence))):
            return NO_ANSWER
        answer = "".join(sorted(letters))
        return Grade(answer, letters == set(keys) if self.all_required else answer in keys)


def _offered(options: Sequence[object]) -> set[str]:
    return set(ascii_uppercase[: len(options) or None])


def _letters_by_name(text: str, options: Sequence[tuple[str, str]]) -> set[str]:
    """The option that has this label, or else this text. Options are shown lettered in order, whatever their labels."""
    name = _plain(text[:LONGEST])
    for column in zip(*options, strict=True):
        if len(letters := {x for x, cell in zip(ascii_uppercase, column, strict=False) if _plain(cell) == name}) == 1:
            return letters if name else set()
    return set()


_REASON = r"[,;]? (?:because|since)\b|[,;:] (?:as|it|the|this|that|there|he|she|they)\b| [-–—] "
_EXACT_END = re.compile(rf"$|[.!。](?: |$)|{_REASON}|,? \((?!or )\w")
_FIRST_CLAUSE_END = re.compile(rf"{SENTENCE_END.pattern}|{_REASON}")
_SPACED_BRACKETS = re.compile(r"(?<=[()\[\]{}<>]) (?=[()\[\]{}<>])")
# These change a word's meaning: -8 is not 8, 3.5 holds no 5, and C++ is not C#.
_SIGN = re.compile(r"(?<![\w)-])-(?=\d)|(?<=\d)[.,/:](?=\d)|(?<=[^\W\d])(?:\+\+?|#)(?!\w)")
_NEEDLESS_DIGITS = re.compile(r"(?<=\d)(?:,(?=\d{3}\b)|\.0+\b(?!\.\d))")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", without_markup(text) or text).casefold().replace("−", "-")
    return " ".join(text.split()).rstrip(".。 ")


class _Text(_BuiltIn):
    def grade(self, text: str, keys: Sequence[str], record: Record, *, finished: bool) -> Grade:
        """A key that is an option's letter is read as `choice` reads it."""
        is_bracketed = all(re.fullmatch(r"\([a-z]\)", key) for key in keys)
        if is_bracketed or (all(re.fullmatch("[a-z]", key) for key in keys) and choices.options_of(record)):
            letters = [key.strip("()").upper() for key in keys]
            return _Choice(self.extract, self.all_required).grade(text, letters, record, finished=finished)
        return super().grade(text, keys, record, finished=finished)


class _Exact(_Text):
    name = "exact"
    expects = "a text"

    def key(self, text: str, record: Record) -> str | None:
        return _SPACED_BRACKETS.sub("", _plain(text))

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """The answer may be followed by its reason, or by another sentence."""
        said = self.key(statement.text, record) or ""
        for key in keys:
            if said.startswith(key) and _EXACT_END.match(said, len(key)):
                return Grade(key, True)
        answer = _EXACT_END.split(said, maxsplit=1)[0]
        if re.search(r"\w or \w", answer):
            return NO_ANSWER
        return Grade(answer, False) if answer else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        answer = self.key(text, record) or None
        return Grade(answer, answer in keys)


class _Contains(_Text):
    name = "contains"
    expects = "a word or more. For signs alone, use `exact`"
    can_require_all = True

    def key(self, text: str, record: Record) -> str | None:
        return _plain(text) if words(text) else None

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """A key must start in the first clause, and be neither denied nor one of two."""
        clause = _words(_FIRST_CLAUSE_END.split(statement.text, maxsplit=1)[0])
        if not clause.strip() or (statement.may_open_solution and len(clause.split()) > 4):
            return None
        said = _words(statement.text)
        starts = {key: said.find(_words(key)) for key in keys}
        named = {key: start for key, start in starts.items() if 0 <= start < len(clause) - 1}
        for key, start in named.items():
            if said.endswith((" or", " not"), 0, start) or clause.startswith("or ", start + len(_words(key))):
                return Grade(UNNAMED, False) if said.endswith(" not", 0, start) else NO_ANSWER
        return self._graded(list(named), keys)

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        if breaks_off(text):  # unless its last line is a bare answer
            text = text.rpartition("\n")[2]
            if len(text) > 2 * max(map(len, keys)) + 20:
                return NO_ANSWER
        said = _words(text)
        return self._graded([key for key in keys if _words(key) in said], keys) if said.strip() else NO_ANSWER

    def _graded(self, named: Sequence[str], keys: Sequence[str]) -> Grade:
        if len(named) < (len(keys) if self.all_required else 1):
            return Grade(UNNAMED, False)
        return Grade(", ".join(named) if self.all_required else named[0], True)


def _words(text: str) -> str:
    """With a space on both sides of each."""
    signed = _SIGN.sub(lambda sign: f"_{sign[0].encode().hex()}_", _NEEDLESS_DIGITS.sub("", _plain(text)))
    return f" {' '.join(words(signed))} "


_MATH_SECONDS = 5
_DELIMITED = re.compile(r"(?<!\\)\$.*\$|\\[(\[]", re.S)
_PROSE = re.compile(r"(?<![\\\w{])[A-Za-z]{3,}(?![^{}]*\})(?!\w*\()")


class _Math(_BuiltIn):
    name = "math"
    expects = "LaTeX, a number, or a solution with its answer in a box"

    def key(self, text: str, record: Record) -> str | None:
        is_prose = len(_PROSE.findall(text[:LONGEST])) > 3
        return None if is_prose or _expression(text[:LONGEST]) is None else text

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        text = statement.sentence.strip("* ")
        is_prose = bool(_PROSE.search(text))
        if re.search(r"\bor\b", text) and not any(re.search(r"\bor\b|,|\\pm", key) for key in keys):
            return NO_ANSWER
        if is_prose and not _DELIMITED.search(text) and (number := numbers.stated_number(statement)):
            return NO_ANSWER if number == numbers.HEDGE else self._graded(number, keys)
        if is_prose and not statement.is_enclosed and (statement.may_open_solution or not _DELIMITED.search(text)):
            return None
        grade = self._graded(text, keys)
        return grade if grade.answer else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        tail = text if len(text) <= LONGEST else text[-LONGEST:].partition("\n")[2]
        if _PROSE.search(tail) and not re.search(r"\\[a-z(\[]|\$[^$\d][^$]*\$|\$[^$ ]+\$|\^", tail):
            tail = numbers.last_number(tail) or ""
        return self._graded(tail, keys)

    def _graded(self, text: str, keys: Sequence[str]) -> Grade:
        """Numbers need no parser, which is slow."""
        values = [numbers.whole_number(each, with_unit=False) for each in (text, *keys)]
        if values[0] and (values[0] in values[1:] or all(value and "." not in value for value in values)):
            return Grade(values[0], values[0] in values[1:])
        if (expression := _expression(text)) is None:
            return NO_ANSWER
        for key, value in zip(keys, values[1:], strict=True):
            if _are_equal(_expression(key), expression):
                return Grade(value or _spelled(_expression(key)), True)
        return Grade(values[0] or _spelled(expression), False)


def _time_limit() -> int | None:
    """It is a signal, which only the main thread can get."""
    return _MATH_SECONDS if threading.current_thread() is threading.main_thread() else None


@lru_cache(maxsize=4096)
def _expression(text: str) -> "Basic | None":
    from math_verify import parse

    text = re.sub(r"(?<=\d)(?:,\\!|\{,\})(?=\d{3})", "", text)
    latex = text if _DELIMITED.search(text) else f"$\\boxed{{{text}}}$"
    parsed = parse(latex, fallback_mode="no_fallback", parsing_timeout=_time_limit()) if text else []
    return parsed[0] if parsed else None


def _are_equal(key: "Basic", answer: "Basic") -> bool:
    """`math-verify` rounds to six decimals, so it takes all tiny values for equal."""
    from math_verify import verify

    if not verify(key, answer, timeout_seconds=_time_limit()):
        return False
    sides = [getattr(each, "rhs", each) for each in (key, answer)]
    if not all(getattr(side, "is_number", False) and side.is_finite for side in sides):
        return True
    first, second = (abs(side.evalf()) for side in sides)
    return bool(max(first, second) > 1e-3 or abs(sides[0] - sides[1]).evalf() <= 1e-4 * first)


def _spelled(expression: "Basic") -> str | None:
    try:
        spelled = str(expression)
    except ValueError:  # more digits than Python prints
        return None
    return numbers.whole_number(spelled[:LONGEST], with_unit=False) or spelled


_BUILT_IN = {check.name: check for check in (_Number, _Exact, _Contains, _Choice, _Math)}
CHECKS = tuple(_BUILT_IN)


def make_check(name: str, *, extract: str | None = None, all_required: bool = False) -> Check:
    """`extract` is a regular expression whose last match, or that match's first group, is the stated answer."""
    if not (check := _BUILT_IN.get(name.strip().lower())):
        raise InputError(f"There is no check {name!r}. Choose {', '.join(CHECKS)}, or your own as FILE.py:NAME.")
    if all_required and not check.can_require_all:
        raise InputError(f"The check {name!r} reads one answer, and cannot require several. Use choice or contains.")
    if check is _Math:
        require_extra("math", "`check: math`", "math_verify")
    return check(None if extract is None else _pattern(extract), all_required)


def _pattern(extract: str) -> re.Pattern[str]:
    if not extract or set(extract) & set("\b\f"):
        raise InputError("`extract` is empty, or YAML took its \\b or \\f for a control code. Put it in single quotes.")
    try:
        return re.compile(extract)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`extract` is not a regular expression: {error}.") from error
