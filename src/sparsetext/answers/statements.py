"""The steps that all checks share: drop the reasoning, and find where a text states its answer."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# A model's loop must cost linear time, so only this much of it is read.
LONGEST = 2000
_MOST_STATEMENTS = 20
_LONG_REPLY = 500

_THINK_TAG = re.compile(r"[<\[](/?)(?:think|thinking|thought|reasoning|THINK)[>\]]")
_BRACED = r"(?:[^{}\\]++|\\.|\{" * 6 + r"[^{}]*+" + r"\})*+" * 6  # balanced, to that depth
_BOX = re.compile(rf"\\(?:boxed|fbox) ?\{{({_BRACED})\}}", re.S)
_MARKER = re.compile(
    r"""(?=[\\<"'\#aAcCoOpP答])(?:
      (?P<boxes> BOX (?: [\s$,]{0,6}+ (?:\\\)\ ?)? (?:and|or)? [\s$]{0,4}+ (?:\\\(\ ?)? BOX ){0,25} )
    | (?i: <(?:final_)?answer> (?P<tag>) )
    | (?i: ["'](?:final|correct)?[_ ]?answer["']\ ?:\s{0,9} (?P<field>) )
    | (?: \#\#\#\# | (?<![^\n.!?]\ )\bA: ) \ * (?= (?P<number> [-$]{0,2}[\d.,/]*\d ) \.?\ *$ )
    | (?i: (?<!this\ )(?<!your\ ) (?: answer | (?:(?<=correct\ )|(?<=best\ )|(?<=right\ )) (?:option|choice) )
        s?\** (?: \ to\ [^\n.]{1,80}? )? \ (?:is|are|(?:would|should|must|will)\ be)\b
      | (?<=\bI\ )(?:pick|choose)(?=\ \(?[A-Z]\b) | 答案[是为] ) (?P<phrase>)
    | (?i: (?: answers? | (?<=correct\ )(?:option|choice) | 答案 ) \** (?: \ ?[:\uff1a] | (?=\ *\n) ) ) (?P<label>)
    )""".replace("BOX", _BOX.pattern.replace(" ", r"\ ")),
    re.X | re.M | re.S,
)
_DOUBT = re.compile(r"\b(?:if|whether|check|verify|ensure|sure|confirm)(?: that)?(?: \w+){1,2} $", re.I)
_HEADING = re.compile(r"(?:^|\n)[#* ]*(?:the )?(?:final |correct )?$", re.I)
_LEAD_IN = re.compile(r"(?:[\s:*]|```\w*\n|\$\$\s|\\\[\s)*+")
_FIRST_STEP = re.compile(r"\n[\s*]*1[.)][ *]")
_LAST_LINE_MARKER = re.compile(r"(?:####(?! *\d+[.)] )|A:) *(.+)")
_OPEN_END = re.compile(r"[\w,:;=<>+(\[\"-]")
_LIST_ITEM = re.compile(r" *(?:[-*•]|\d+\.) ")
_LATEX_TEXT = re.compile(r"\\(?:text|math|mbox)[a-z]{0,4}\{([^{}]*)\}")
_MARKUP = re.compile(r"(?<!\w)[*_]{1,3}(?=\S)|(?<=\S)[*_]{1,3}(?!\w)|[`\"]|\\?\$|\\[()\[\]!]|\\(?=[{}%])")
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
    kept, is_open = [first], False
    for closes, following in zip(rest[::2], rest[1::2], strict=True):
        if closes and not is_open:
            kept.clear()
        if closes:
            kept.append(following)
        is_open = not closes
    return "".join(kept).strip()


def statements(text: str) -> Iterator[Statement]:
    """What each box, tag, JSON field or phrase says, from the last to the first."""
    for marker in reversed(list(_MARKER.finditer(text))[-_MOST_STATEMENTS:]):
        before = text[max(marker.start() - 40, 0) : marker.start()]
        after = text[marker.end() : marker.end() + LONGEST]
        match marker.lastgroup:
            case "boxes":
                yield Statement(_unboxed(marker[0][:LONGEST]), is_enclosed=True)
            case "tag":
                yield Statement(after.partition("</")[0].strip())
            case "field":
                yield Statement(_json_value(after))
            case "number":
                yield Statement(marker["number"][:LONGEST])
            case "phrase" if not _DOUBT.search(before):
                yield Statement(_line(after)[0])
            case "label" if marker[0].endswith((":", "\uff1a")) or _HEADING.search(before):
                line, rest = _line(after)
                goes_on = bool(rest.strip() or SENTENCE_END.search(line.rstrip(".!* ")))
                yield Statement(line, may_open_solution=goes_on and not before.lower().endswith("final "))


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
    return _MARKUP.sub("", _LATEX_TEXT.sub(r"\1", text)).strip()


def _unboxed(boxes: str) -> str:
    """Boxes in a row are one statement, with the words that join them."""
    parts = _BOX.split(boxes)
    parts[2:-1:2] = [" or " if "or" in joint else ", " for joint in parts[2:-1:2]]
    return "".join(parts).strip()


def _json_value(text: str) -> str:
    with suppress(ValueError, RecursionError):
        value, _ = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text)
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.split(r"[,}\n]", text, maxsplit=1)[0].strip("'\" ")


def _line(text: str) -> tuple[str, str]:
    """The first line that says something, and the rest. Numbered steps are a solution, and state nothing."""
    if _FIRST_STEP.match(text.lstrip(" :*")):
        return "", text
    line, _, rest = _LEAD_IN.sub("", text, count=1).partition("\n")
    return line.partition("</")[0].strip(), rest
