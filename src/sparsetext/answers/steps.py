"""The steps in which every check reads a text. Checks differ in what they take for an answer, and how they compare."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pydantic import JsonValue

from sparsetext.answers.statements import LONGEST, Statement, conclusion, statements, without_markup, without_reasoning
from sparsetext.common.errors import InputError
from sparsetext.common.text import tidy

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


class BuiltInCheck(ABC):
    name: str
    expects: str  # as a key
    can_require_all = False

    def __init__(self, extract: re.Pattern[str] | None, all_required: bool) -> None:
        self.extract = extract
        self.all_required = all_required

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        listed = value if isinstance(value, list) and value else [value]
        return tuple(dict.fromkeys(self._read_one_key(each, record) for each in listed))

    def _read_one_key(self, value: JsonValue, record: Record) -> str:
        """It is wholly one value, or a solution that states one."""
        if isinstance(value, float) and value.is_integer():  # as a data frame saves whole numbers
            value = int(value)
        typed = tidy(str(value)).strip()
        last = next(statements(typed), None)
        is_value = isinstance(value, str | int | float) and value == value
        if is_value and (key := self.key(last.text if last else conclusion(typed), record)):
            return key
        raise InputError(
            f"the check {self.name!r} cannot read the answer {typed[:80]!r}. It expects {self.expects}. "
            "Correct the answer, or choose another `check`."
        )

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
        if not (matches := list(self.extract.finditer(reply))):
            return []
        groups = matches[-1].groups() or [matches[-1][0]]
        extracted = next(filter(None, groups), "")
        return [Statement(_tidy(extracted[:LONGEST]).strip(), is_enclosed=True)]

    @abstractmethod
    def key(self, text: str, record: Record) -> str | None:
        """None if the text is not wholly one answer of this kind."""

    @abstractmethod
    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """None if the statement names no answer of this kind, so that an earlier one counts."""

    @abstractmethod
    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        """For a finished text that states no answer."""


def plain(text: str) -> str:
    """One spelling for texts that differ in markup, letter case, spacing or a final full stop."""
    text = unicodedata.normalize("NFKC", without_markup(text) or text).casefold().replace("−", "-")
    return " ".join(text.split()).rstrip(".。 ")


def _tidy(text: str) -> str:
    """`tidy` would turn the narrow space that groups digits into one that parts two numbers."""
    return tidy(text if text.isascii() else re.sub(r"(?<=\d)[\u00a0\u202f](?=\d{3}\b)", ",", text))
