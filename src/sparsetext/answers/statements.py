"""Dropping a reply's reasoning, and finding where it states its answer."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

# A model's loop must cost linear time, so only this much of it is read.
LONGEST = 2000
_MOST_STATEMENTS = 20
_LONG_REPLY = 500

_THINK = r"(?:think|thinking|thought|reasoning|THINK)[>\]]"
_THINK_TAG = re.compile(rf"[<\[](/?){_THINK}")
# The reasoning that opens a reply. It may be cut off, and its opening tag may be in the prompt.
_BEFORE_REPLY = re.compile(rf"\s*+(?:.*?[<\[]/{_THINK}\s*|[<\[]{_THINK}.*)?", re.S)
_BRACED = r"(?:[^{}\\]++|\\.|\{" * 6 + r"[^{}]*+" + r"\})*+" * 6  # balanced, to that depth
_BOX = rf"\\(?:boxed|fbox)[ ]?\{{({_BRACED})\}}"
_BARE_NUMBER = r"[ *$]*+-?[\d.,/]*\d"
_MARKER = re.compile(  # in a text in lower case
    rf"""{_BOX} (?: [\s$,]{{0,6}}+ (?:\\\)\ ?)? (?:and|or)? [\s$]{{0,4}}+ (?:\\\(\ ?)? {_BOX} ){{0,25}} (?P<boxes>)
    | answer> (?<!/answer>) (?P<tag>)
    | answer ["']\ ?:\s{{0,9}} (?P<field>)
    | \#\#\#\# (?={_BARE_NUMBER} (?:\ [a-z]+)? [ .*%]*+ $) (?P<number>)
    | a: (?:(?<![^\n]a:)|(?<=[.!?]\ a:)) (?={_BARE_NUMBER} [ .*%]*+ $ (?!\nb:)) (?P<number_after_a>)
    | (?:answer|option|choice|答案) s?\** (?:
        (?: (?:\ to\ [^\n.]{{1,80}}?)? \ (?:is|are|(?:would|should|must|will)\ be)\b | [是为] ) (?P<phrase>)
        | \ ?[:\uff1a] (?P<label>)
        | (?=\ *+\n) (?P<heading>) )""",
    re.X | re.M | re.S,
)
# What must or must not stand before a marker, for it to assert an answer.
_ENDORSED = re.compile(r"\b(?:correct|best|right|final) $")
_DOUBTED = re.compile(
    r"\b(?:(?:if|whether|check|verify|ensure|make sure|not sure|to confirm)(?: that)?(?: \w+){1,2}"
    r"|an|no|each|this|your|other|wrong|incorrect|possible|previous) $"
)
_HEADING = re.compile(r"(?:^|\n)[#* ]*(?:the )?(?:final |correct )?$")
# Between a marker and its answer.
_LEAD_IN = re.compile(r"(?:[\s:*]|```\w*\n|\$\$\s|\\\[\s)*+")
_LIST = re.compile(r"\n[\s*]*(?:1[.)][ *]+\S|\(?A[.):].*\n[\s*]*\(?B[.):])")

_LAST_LINE_MARKER = re.compile(r"(?:####(?! *\d+[.)] )|A:) *(.+)")
_OPEN_END = re.compile(r"[\w,:;=<>+(\[\"-]")
_LIST_ITEM = re.compile(r" *(?:[-*•]|\d+\.) ")
_LATEX_TEXT = re.compile(r"\\(?:text|math|mbox)[a-z]{0,4}\{([^{}]*)\}")
_MARKUP = re.compile(r"\*(?<!\w\*)\**(?=\S)|\*(?<=\S\*)\**(?![\w*])|[`\"$]|\\[()\[\]!$]|\\(?=[{}%])")
_QUOTED = re.compile(r"^(['_])(.+?)\1(?!\w)")
REASON = r"[,;]? (?:because|since)\b|[,;:] (?:as|it|the|this|that|there|he|she|they)\b"
# The full stop of an initial or a title ends no sentence.
SENTENCE_END = re.compile(r"(?<![ .][A-Za-z])(?<!\b(?:Mr|Dr|St))(?<!approx)[.!?](?=[\s*]|$)|[。\n]")


class Statement(NamedTuple):
    text: str  # all that a box, tag or field holds, or the rest of a phrase's line
    is_enclosed: bool = False
    may_open_solution: bool = False  # it follows a bare "Answer:", and more text follows it

    @property
    def sentence(self) -> str:
        return self.text if self.is_enclosed else SENTENCE_END.split(self.text, maxsplit=1)[0]


def without_reasoning(text: str) -> str:
    """The reply alone. Reasoning that a chat template opened has only a closing tag, and a cut one only an opening."""
    first, *rest = _THINK_TAG.split(text)
    if not rest:
        return text
    kept = [first]
    is_open = False
    for closes, following in zip(rest[::2], rest[1::2], strict=True):
        if closes and not is_open:
            kept.clear()
        if closes:
            kept.append(following)
        is_open = not closes
    return "".join(kept).strip()


def stop_place(text: str, stops: Sequence[str], is_reply: bool) -> int | None:
    """Where the first stop string begins. In a reply, none counts within the reasoning or the white space before it."""
    before = _BEFORE_REPLY.match(text) if is_reply and any(stop in text for stop in stops) else None
    places = (text.find(stop, before.end() if before else 0) for stop in stops)
    return min((place for place in places if place >= 0), default=None)


def statements(text: str) -> Iterator[Statement]:
    """What each box, tag, JSON field or phrase says, from the last to the first."""
    lowered = text.replace("İ", "I").lower()  # that letter alone would become two, and shift every position
    markers = list(_MARKER.finditer(lowered))
    fields = [marker for marker in markers if marker.lastgroup == "field"]  # other fields may hold phrases
    for marker in reversed((fields or markers)[-_MOST_STATEMENTS:]):
        before = lowered[max(marker.start() - 40, 0) : marker.start()]
        after = text[marker.end() : marker.end() + LONGEST]
        match marker.lastgroup:
            case "boxes":
                yield Statement(_unboxed(text[marker.start() : marker.end()][:LONGEST]), is_enclosed=True)
            case "tag":
                yield Statement(after.partition("</")[0].strip())
            case "field":
                yield Statement(_json_value(after))
            case kind if _asserts(marker, before):
                line, rest = _line(after)
                goes_on = bool(rest.strip() or SENTENCE_END.search(line.rstrip(".!* ")))
                is_bare = kind in ("label", "heading") and not _ENDORSED.search(before)
                yield Statement(line, may_open_solution=goes_on and is_bare)


def _asserts(marker: re.Match[str], before: str) -> bool:
    if marker[0].startswith(("option", "choice")) and not _ENDORSED.search(before):
        return False
    return bool(_HEADING.search(before)) if marker.lastgroup == "heading" else not _DOUBTED.search(before)


def conclusion(text: str) -> str:
    """What is read of a finished text that states nothing: all of it, unless `####` or `A:` opens its last line."""
    marked = _LAST_LINE_MARKER.fullmatch(text.strip().rpartition("\n")[2])
    return marked[1] if marked else text.strip()


def breaks_off(text: str) -> bool:
    """A long text that stops inside a sentence was cut, even if the file that it came from does not say so."""
    last_line = text.rpartition("\n")[2]
    return len(text) > _LONG_REPLY and bool(_OPEN_END.match(text[-1]) and not _LIST_ITEM.match(last_line))


def without_markup(text: str) -> str:
    """Without Markdown's emphasis, quotes and LaTeX's delimiters."""
    text = _MARKUP.sub("", _LATEX_TEXT.sub(r"\1", text)).strip()
    return _QUOTED.sub(r"\2", text)


def _unboxed(boxes: str) -> str:
    """Boxes in a row are one statement, with the words that join them."""
    parts = re.split(_BOX, boxes, flags=re.S)
    parts[2:-1:2] = [" or " if "or" in joint else ", " for joint in parts[2:-1:2]]
    return "".join(parts).strip()


def _json_value(text: str) -> str:
    with suppress(ValueError, RecursionError):
        value, _ = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text)
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.split(r"[,}\n]", text, maxsplit=1)[0].strip("'\" ")


def _line(text: str) -> tuple[str, str]:
    """The first line that says something, and the rest. A list of steps or options states nothing."""
    if _LIST.match(text.lstrip(" :*")):
        return "", text
    line, _, rest = _LEAD_IN.sub("", text, count=1).partition("\n")
    return line.partition("</")[0].strip(), rest
