"""A record's options, and the letters by which a text names them."""

import re
from collections.abc import Mapping
from string import ascii_uppercase

from pydantic import JsonValue

from sparsetext.answers.statements import LONGEST, without_markup
from sparsetext.common.cells import parse_cell

OPTION_FIELDS = "options", "choices", "endings"

# "A" and "I" are also words, and so is a small letter, unless nothing follows it.
_LETTER = (
    r"(?:[(\[][A-Za-z][)\]]|(?:(?![AI] (?!because|since|(?:as|is|or|and)\b)[a-z])[A-Z]|[a-z](?! *\w))(?![\w'+#]|\.\w))"
)
_LEAD_IN = r"(?i:(?:clearly|therefore|then|probably|likely|most|both|either|the|options?|choices?|letter)[ ,:]+)*"
_JOINT = r"\)?(?:,? \(?(?:and|or|&)(?: maybe| possibly)? |, ?|/)(?i:option )?"
_LETTERS = re.compile(rf"{_LEAD_IN}\(?({_LETTER}(?:{_JOINT}{_LETTER}(?! (?:is|was|would|does|has)\b))*)")
_MENTION = re.compile(
    r"(?<!\w)\(([A-Z])\)|\b(?i:option|choice) ([A-Z])\b|^[-#* ]*([A-Z])[.):](?!\w)|\*\*([A-Z])(?:[.):]|\*\*)"
    r"|\b([A-Z])(?= is (?:the )?(?:correct|right|best|answer))|(?:\b(?:is|be|with|so|or)|[:,]) ([A-Z])\.?$",
    re.M,
)
_REJECTED_BEFORE = re.compile(r"\b(?:not|nor|neither|than|out|eliminates?) \**$", re.I)
_REJECTED_AFTER = re.compile(r"[)*]* (?:can ?not|\w+n't|(?:is|does|would) (?:not|wrong|incorrect|false))\b")


def read_options(value: JsonValue) -> list[tuple[str, str]]:
    """Each option's own label, which may be empty, and its text. Empty if the value is no list of options."""
    match parse_cell(value):
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            pairs = list(zip(labels, texts, strict=True))
        case dict(labelled) if all(len(str(label)) == 1 for label in labelled):
            pairs = [(label, text) for label, text in labelled.items() if text is not None]
        case list(items):
            pairs = [(x.get("label", ""), x.get("text")) if isinstance(x, dict) else ("", x) for x in items]
        case _:
            return []
    if not all(isinstance(text, str | int | float) for _, text in pairs):
        return []
    options = [(str(label).strip(), str(text).strip()) for label, text in pairs]
    lettered = zip(ascii_uppercase, options, strict=False)
    prefixed = [re.fullmatch(rf"\(?{letter}(?:\)|[.:] )\s*(.+)", text, re.S | re.I) for letter, (_, text) in lettered]
    return [("", match[1]) for match in prefixed if match] if all(prefixed) else options


def options_of(record: Mapping[str, JsonValue]) -> list[tuple[str, str]]:
    """ARC's own files keep them inside `question`."""
    fields = {str(name).strip().lower(): value for name, value in record.items()}
    if isinstance(question := fields.get("question"), dict):
        fields |= question
    return next((options for name in OPTION_FIELDS if (options := read_options(fields.get(name)))), [])


def opening_letters(text: str, *, several: bool) -> tuple[set[str], str]:
    """The letters that open a text, and what follows them. Where several are due, "AC" is two."""
    text = without_markup(text)
    if several and (run := re.match(r"\(?([A-Z](?: ?[A-Z])+)\)?(?=[.,]|$)", text)):
        return set(run[1].replace(" ", "")), text[run.end() :]
    if not (listed := _LETTERS.match(text)):
        return set(), text
    return set(re.findall(r"\b[A-Z]\b", listed[1].upper())), text[listed.end() :]


def mentioned_letters(text: str) -> set[str]:
    """Those that a text names as options, and does not reject."""
    return {
        mention[mention.lastindex or 0]
        for mention in _MENTION.finditer(text)
        if not _REJECTED_BEFORE.search(text, max(mention.start() - 16, 0), mention.start())
        and not _REJECTED_AFTER.match(text, mention.end())
    }


def concluding_letters(text: str) -> set[str]:
    """Those of the first line, if a letter opens it, or of the last, or of all. A walk through the options has none."""
    first, last = text.partition("\n")[0][:LONGEST], text.rpartition("\n")[2][-LONGEST:]
    everywhere = mentioned_letters(text)
    if _MENTION.match(first) and not {"A", "B"} <= everywhere & {"B", *mentioned_letters(first)}:
        return mentioned_letters(first) or everywhere
    if not _MENTION.match(last.lstrip("-* ")) or len(everywhere) < 3:
        return mentioned_letters(last) or everywhere
    return everywhere
