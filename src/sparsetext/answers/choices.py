"""The check `choice`: a record's options, and the letters by which a text names them."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from pydantic import JsonValue

from sparsetext.answers.statements import LONGEST, SENTENCE_END, Statement, without_markup
from sparsetext.answers.steps import NO_ANSWER, BuiltInCheck, Grade, Record, plain
from sparsetext.common.cells import parse_cell

OPTION_FIELDS = "options", "choices", "endings"

# "A" and "I" are also words, and so is a small letter, unless it stands alone.
_BARE_LETTER = r"(?![AI] (?!because|since|(?:as|is|or|and)\b)[a-z])[A-Z]|[a-z](?=[.):,]| *$| (?:or|and) )"
_LETTER = rf"(?:[(\[][A-Za-z][)\]]|(?:{_BARE_LETTER})(?![\w'+#(]|\.\w| ?=))"
_LEAD_IN = r"(?i:(?:clearly|therefore|then|probably|likely|most|both|either|the|options?|choices?|letter)[ ,:]+)*"
_SPACE_BETWEEN_LETTERS = r"(?<=\)) ?(?=\()|(?<=[A-Z]) (?=[A-Z](?![^ .]| [a-z]))"
_JOINT = rf"\)?(?:,? \(?(?:and|or|&)(?: maybe| possibly)? |[,;] ?|/|{_SPACE_BETWEEN_LETTERS})(?i:option )?"
_LETTERS = re.compile(rf"{_LEAD_IN}\(?({_LETTER}(?:{_JOINT}{_LETTER}(?! (?:is|was|would|does|has)\b))*)")
_MENTION = re.compile(
    r"(?<!\w)\(([A-Z])\)"  # (B)
    r"|\b(?i:option|choice) ([A-Z])\b"
    r"|^[-#* ]*([A-Z])[.):](?!\w)"  # B. Paris
    r"|\*\*([A-Z])(?:[.):]|\*\*)"  # **B**
    r"|\b([A-Z])(?= is (?:the )?(?:correct|right|best|answer))"
    r"|(?:\b(?:is|be|with|so|or|pick|choose)|[:,]) ([A-Z])\.?$",
    re.M,
)
_REJECTED_BEFORE = re.compile(r"\b(?:not|nor|neither|than|out|eliminates?) \**$", re.I)
_REJECTED_AFTER = re.compile(r"[)*]* (?:can ?not|\w+n't|(?:is|does|would) (?:not|wrong|incorrect|false))\b")


class ChoiceCheck(BuiltInCheck):
    name = "choice"
    expects = (
        "an option's letter, label or text. Give a letter for a bare number, as that may count from 0 or from 1. "
        "Where some answers are letters and others are texts, use `exact`"
    )
    can_require_all = True

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        return tuple(dict.fromkeys("".join(super().read_key(value, record))))

    def key(self, text: str, record: Record) -> str | None:
        options = options_of(record)
        is_label = text in dict(options)
        could_be_position = text.isdecimal() and len(text) < 3 and int(text) <= len(options)
        if could_be_position and not is_label:
            return None
        letters, rest = _opening_letters(text, several=self.all_required)
        is_whole = not rest or (len(letters) == 1 and re.match(r"\(.\)|.[.):]", text))
        named = _letters_by_name(text, options)
        if is_label or not is_whole or (rest and named):  # an option's text may open like a letter: "J. Edgar"
            letters = named
        if (len(letters) > 1 and (" or " in text or not self.all_required)) or not letters <= _offered(options):
            return None
        return "".join(sorted(letters))

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        letters, rest = _opening_letters(statement.text, several=self.all_required)
        if letters:
            rest = SENTENCE_END.split(f" {rest}", maxsplit=1)[0]
            letters |= set(re.findall(r"\bor \(([A-Z])\)", rest))
        elif not statement.may_open_solution:
            letters = _mentioned_letters(statement.sentence)
        letters = letters or _letters_by_name(statement.sentence, options_of(record))
        is_stated = letters or re.match(r"\W*(?:none|neither)\b", statement.text, re.I)
        return self._graded(letters, statement.sentence, keys) if is_stated else None

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        first_line = text.partition("\n")[0][:LONGEST]
        letters, rest = _opening_letters(first_line, several=self.all_required)
        if not letters or rest.strip(".):"):
            options = options_of(record)
            letters = _concluding_letters(text) & _offered(options) or _letters_by_name(text, options)
        return self._graded(letters, first_line, keys)

    def _graded(self, letters: set[str], sentence: str, keys: Sequence[str]) -> Grade:
        if not letters or (len(letters) > 1 and (not self.all_required or re.search(r"\bor \W*[A-Z]\b", sentence))):
            return NO_ANSWER
        answer = "".join(sorted(letters))
        return Grade(answer, letters == set(keys) if self.all_required else answer in keys)


def read_options(value: JsonValue) -> list[tuple[str, str]]:
    """Each option's own label, which may be empty, and its text. Empty if the value is no list of options."""
    match parse_cell(value):
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            pairs = list(zip(labels, texts, strict=True))
        case dict(labelled) if all(len(str(label)) == 1 for label in labelled):
            pairs = [(label, text) for label, text in labelled.items() if text is not None]
        case list(items):
            entries = (item if isinstance(item, dict) else {"text": item} for item in items)
            pairs = [(entry.get("label", ""), entry.get("text")) for entry in entries]
        case _:
            return []
    if not all(isinstance(text, str | int | float) for _, text in pairs):
        return []
    options = [(str(label).strip(), str(text).strip()) for label, text in pairs]
    lettered = zip(ascii_uppercase, options, strict=False)
    prefixed = [re.fullmatch(rf"\(?{letter}(?:\)|[.:] )\s*(.+)", text, re.S | re.I) for letter, (_, text) in lettered]
    return [("", match[1]) for match in prefixed if match] if all(prefixed) else options


def options_of(record: Record) -> list[tuple[str, str]]:
    """ARC's own files keep them inside `question`."""
    fields = {str(name).strip().lower(): value for name, value in record.items()}
    if isinstance(question := fields.get("question"), dict):
        fields |= question
    return next(filter(None, (read_options(fields.get(name)) for name in OPTION_FIELDS)), [])


def _offered(options: Sequence[object]) -> set[str]:
    return set(ascii_uppercase[: len(options) or None])


def _letters_by_name(text: str, options: Sequence[tuple[str, str]]) -> set[str]:
    """The option that has this label, or else this text. Options are shown lettered in order, whatever their labels."""
    name = plain(text[:LONGEST])
    for cells in zip(*options, strict=True):
        letters = {letter for letter, cell in zip(ascii_uppercase, cells, strict=False) if plain(cell) == name}
        if name and len(letters) == 1:
            return letters
    return set()


def _opening_letters(text: str, *, several: bool) -> tuple[set[str], str]:
    """The letters that open a text, and what follows them. Where several are due, "AC" is two."""
    text = without_markup(text)
    if several and (run := re.match(r"\(?([A-Z](?: ?[A-Z])+)\)?(?=[.,]|$)", text)):
        return set(run[1].replace(" ", "")), text[run.end() :]
    if not (listed := _LETTERS.match(text)):
        return set(), text
    return set(re.findall(r"\b[A-Z]\b", listed[1].upper())), text[listed.end() :]


def _mentioned_letters(text: str) -> set[str]:
    """Those that a text names as options, and does not reject."""
    return {
        mention[mention.lastindex or 0]
        for mention in _MENTION.finditer(text)
        if not _REJECTED_BEFORE.search(text, max(mention.start() - 16, 0), mention.start())
        and not _REJECTED_AFTER.match(text, mention.end())
    }


def _concluding_letters(text: str) -> set[str]:
    """Those of the first line, if a letter opens it, or of the last, or of all. A walk through the options has none."""
    first = text.partition("\n")[0][:LONGEST]
    last = text.rpartition("\n")[2][-LONGEST:]
    everywhere = _mentioned_letters(text)
    if _MENTION.match(first):
        opening = _mentioned_letters(first)
        if opening != {"A"} or "B" not in everywhere:
            return opening or everywhere
    if _MENTION.match(last.lstrip("-* ")) and len(everywhere) > 2:
        return everywhere
    return _mentioned_letters(last) or everywhere
