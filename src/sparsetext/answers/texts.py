"""The checks `exact` and `contains`."""

import re
from collections.abc import Sequence

from sparsetext.answers.choices import ChoiceCheck
from sparsetext.answers.statements import REASON, SENTENCE_END, Statement, breaks_off
from sparsetext.answers.steps import NO_ANSWER, UNNAMED, BuiltInCheck, Grade, Record, plain
from sparsetext.common.text import words

_ASIDE = r"(?:(?<=^yes)|(?<=^no)|(?<=^true)|(?<=^false))[,;:](?! or )| [-–—] "
_EXACT_END = re.compile(rf"$|[.!。](?: |$)|{REASON}|{_ASIDE}|,? \((?!or )\w")
_CLAUSE_END = re.compile(rf"{SENTENCE_END.pattern}|{REASON}|(?i:{_ASIDE})")
_CLOSED_BOLD = re.compile(r"([^*]*[^*\s])\*\*(?![ ,]*(?:or|and)\b)[^*]*")
_SPACED_BRACKETS = re.compile(r"(?<=[()\[\]{}<>]) (?=[()\[\]{}<>])")
# These change a word's meaning: -8 is not 8, 3.5 holds no 5, and C++ is not C#.
_SIGN = re.compile(r"(?<![\w)-])[-<≤≥](?=\d)|(?<!\S)>(?=\d)|(?<=\d)[-.,/:](?=\d)|(?<=[^\W\d])(?:\+\+?|#)(?!\w)")
_NEEDLESS_DIGITS = re.compile(r"(?<=\d)(?:,(?=\d{3}\b)|\.0+\b(?!\.\d))")


class _TextCheck(BuiltInCheck):
    def grade(self, text: str, keys: Sequence[str], record: Record, *, finished: bool) -> Grade:
        """A key that is one letter is read as `choice` reads it."""
        if all(re.fullmatch(r"[a-z]|\([a-z]\)", key) for key in keys):
            letters = [key.strip("()").upper() for key in keys]
            return ChoiceCheck(self.extract, self.all_required).grade(text, letters, record, finished=finished)
        return super().grade(text, keys, record, finished=finished)


class ExactCheck(_TextCheck):
    name = "exact"
    expects = "a text"

    def key(self, text: str, record: Record) -> str | None:
        return _SPACED_BRACKETS.sub("", plain(text))

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """The answer may be followed by its reason, or by another sentence."""
        said = self.key(_up_to_closed_bold(statement.text), record) or ""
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


class ContainsCheck(_TextCheck):
    name = "contains"
    expects = "a word or more. For signs alone, use `exact`"
    can_require_all = True

    def key(self, text: str, record: Record) -> str | None:
        return plain(text) if words(text) else None

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        """A key must start in the first clause, and be neither denied nor one of two."""
        text = _up_to_closed_bold(statement.text)
        clause = _words(_CLAUSE_END.split(text, maxsplit=1)[0])
        if not clause.strip() or (statement.may_open_solution and len(clause.split()) > 4):
            return None
        said = _words(text)
        named = []
        for key in keys:
            before, present, after = said.partition(_words(key))
            if not present or len(before) >= len(clause) - 1 or before.endswith(" not"):
                continue
            if before.endswith(" or") or after.startswith("or "):
                return NO_ANSWER
            named.append(key)
        return self._graded(named, keys)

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
    signed = _SIGN.sub(lambda sign: f"_{sign[0].encode().hex()}_", _NEEDLESS_DIGITS.sub("", plain(text)))
    return f" {' '.join(words(signed))} "


def _up_to_closed_bold(text: str) -> str:
    """In "**valid** by modus ponens", the answer ends with the bold."""
    bold = _CLOSED_BOLD.fullmatch(text)
    return bold[1] if bold else text
