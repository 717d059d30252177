"""One form for references and generated texts: the same spacing, quotes, opening and cut.

Items get their ids from it. Before you change what it shows, keep it in earlier_forms.py.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sparsetext.common.text import word_ends

Prompt = str | list[dict[str, str]]
CUT_MARK = "…"

_PLAIN_APOSTROPHES = str.maketrans("\u2018\u2019", "''")
_CLITIC = r"(?:'(?:s|re|ve|ll|d|m|t)|n't)\b"
_WIDE_STOPS, _WIDE_CLOSERS = "\u3002\uff01\uff1f", "\uff0c\u3001\uff1b\uff1a\u300d\u300f\uff09"
_OPENING, _CLOSING = "\u201c", "\u201d"
_QUOTES = f'["{_OPENING}{_CLOSING}]'
# Corpora that were split into words by spaces, and models that were not trained on them, differ in these.
_RESPELLINGS = [
    (re.compile(pattern), right)
    for pattern, right in [
        (r"^=(?: =)+ ?|(?: =){2,}$|^= (.*) =$", r"\1"),  # around a heading
        (r" ?@([-.,])@ ?", r"\1"),
        (rf" (?=[,.;:!?%)\]](?!\w)|{_CLITIC})|(?<=[(\[$£€]) |(?<=s) (?=' )", ""),
        (r"(?<=\d) (:) (?=\d)", r"\1"),
        (r"(?<=\w) (/) (?=\w)", r"\1"),
        (r" ?([\u2013\u2014]) ?", r"\1"),
        (r"(?<!`)``(?!`)", _OPENING),
        (r"(?<!['(\[=])(?<!= )''(?!['(])", _CLOSING),  # but no empty string of code, and no second derivative
        (rf"(?<=[,.!?])({_CLOSING}(?=[A-Za-z])|{_QUOTES}(?={_QUOTES}))", r"\1 "),
    ]
]
_CLINGING = re.compile(rf"(?!\"\.\.)(?:{_CLITIC}|[,.;:!?%)\]\"'])+(?!\S)|[{_WIDE_STOPS}{_WIDE_CLOSERS}]+")
_SENTENCE_END = re.compile(
    rf"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?][\"')]*(?=$| [^a-z])|[{_WIDE_STOPS}][\"\u300d\u300f]?"
)


class Continuation(NamedTuple):
    """A text as raters see it, and what of it belongs to the prompt's last word, such as a comma."""

    clinging: str
    text: str


class Form(NamedTuple):
    context: Callable[[Prompt], Prompt]
    continuation: Callable[[Prompt, str, int, bool, bool], Continuation]
    joined: Callable[[Prompt, Sequence[Continuation]], tuple[Prompt, list[str]]]
    salt: tuple[str, ...]  # of the items' ids


def turns(prompt: list[dict[str, str]]) -> Prompt:
    return [{"role": turn["role"], "content": turn.get("content") or ""} for turn in prompt]


def _context(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return "\n".join(_tidy(line)[0] for line in prompt.strip().splitlines())
    return turns(prompt)


def _continuation(prompt: Prompt, text: str, most_words: int, is_cut: bool, is_raw: bool) -> Continuation:
    if is_cut:
        text = without_half_a_word(text)
    is_quoted = isinstance(prompt, str) and _tidy(prompt.rpartition("\n")[2])[1]
    lines = [_tidy(line, is_quoted and not number)[0] for number, line in enumerate(text.splitlines())]
    tidy = " ".join(filter(None, lines))
    match = None
    if isinstance(prompt, str):
        match = re.match(r"\S{1,20}", tidy) if _goes_on(prompt, text, is_raw) else _CLINGING.match(tidy)
    clinging = match[0] if match else ""
    return Continuation(clinging, shortened(tidy.removeprefix(clinging).lstrip(), most_words, is_cut))


def _goes_on(prompt: str, text: str, is_raw: bool) -> bool:
    """With the prompt's last word. Only a raw text, a model's own, is sure to have the space that it opened with."""
    if re.match(r" @[-.,]@ \w|-[a-z]", text):
        return prompt[-1:].isalnum()
    if prompt[-1:].isdigit():
        return is_raw and bool(re.match(r"[-.,:]?\d", text))
    return is_raw and prompt[-1:].isalpha() and bool(re.match(r"[a-z]|-\w", text))


def _joined(context: Prompt, continuations: Sequence[Continuation]) -> tuple[Prompt, list[str]]:
    """A prompt is cut after its last word's punctuation, so a reference never opens with a comma. Nor may another."""
    if not isinstance(context, str):
        return context, [text for _, text in continuations]
    if len({clinging for clinging, _ in continuations}) == 1:
        return context + continuations[0].clinging, [text for _, text in continuations]
    # The context can take neither's. The rest of a word stays with its text, and mere punctuation goes.
    return context, [f"{rest} {text}".strip() if word_ends(rest) else text for rest, text in continuations]


FORM = Form(_context, _continuation, _joined, ("format 2",))  # the same salt, so an unchanged item keeps its id


def without_half_a_word(text: str) -> str:
    text = text.rstrip("\ufffd")
    return text[: last_word_start(text)] if text[-1:].isalnum() else text


def last_word_start(text: str) -> int:
    return [0, 0, *word_ends(text)][-2]


def _tidy(line: str, is_quoted: bool = False) -> tuple[str, bool]:
    """And whether a quotation is open at its end. Every quote is straight, and touches what it encloses."""
    line = " ".join(line.translate(_PLAIN_APOSTROPHES).split())
    for pattern, right in _RESPELLINGS:
        line = pattern.sub(right, line)
    parts = re.split(f"({_QUOTES})", line)  # texts, with a quote between each two
    for at in range(1, len(parts), 2):
        is_quoted = _opens(parts[at - 1], parts[at], parts[at + 1], is_quoted)
        parts[at] = '"'
        if is_quoted:
            parts[at + 1] = parts[at + 1].lstrip()
        elif parts[at - 1] != " ":  # which keeps two quotes apart
            parts[at - 1] = parts[at - 1].rstrip()
    return "".join(parts).strip(), is_quoted


def _opens(before: str, quote: str, after: str, is_quoted: bool) -> bool:
    """A quote's neighbours tell which way it faces. If they do not, its shape does, or else the quotes so far."""
    touches_before = bool(re.search(r"[^ (\[]$", before))
    touches_after = bool(after) and not after.startswith(" ")
    if after == " " or re.match(r"[,;:!?)]|\.(?![.\w])", after):  # the first is before another quote
        return False
    if touches_before != touches_after:
        return touches_after
    return not is_quoted if quote == '"' else quote == _OPENING


def shortened(text: str, most_words: int, is_cut: bool) -> str:
    """Cut after a sentence where that leaves enough, and then with no mark, like a text that ended by itself."""
    ends = word_ends(text)
    if not text or (len(ends) <= most_words and not is_cut):
        return text
    limit = [0, *ends[:most_words]][-1]
    stop = max((match.end() for match in _SENTENCE_END.finditer(text) if match.end() <= limit), default=0)
    return text[:stop] if 4 * stop > limit else f"{text[:limit].rstrip(',;:')} {CUT_MARK}".lstrip()
