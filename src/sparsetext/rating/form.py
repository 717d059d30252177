"""One form for references and generated texts: the same spacing, quotes, opening and cut."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sparsetext.common.text import word_ends

Prompt = str | list[dict[str, str]]
CUT_MARK = "…"

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_CLITIC = r"(?:'(?:s|re|ve|ll|d|m|t)|n't)\b"
_WIDE_STOPS, _WIDE_CLOSERS = "\u3002\uff01\uff1f", "\uff0c\u3001\uff1b\uff1a\u300d\u300f\uff09"
# Corpora that were split into words by spaces, and models that were not trained on them, differ in these.
_RESPELLINGS = [
    (re.compile(pattern), right)
    for pattern, right in [
        (r"^(?: ?=)+ (?=\w[^=]*(?: =)*$)|(?: =)+$", ""),  # around a heading
        (r" ?@([-.,])@ ?", r"\1"),
        (rf" (?=[,.;:!?%)\]](?!\w)|{_CLITIC})|(?<=[(\[$£€]) |(?<=s) (?=' )", ""),
        (r"(?<=\d) (:) (?=\d)", r"\1"),
        (r"(?<=\w) (/) (?=\w)", r"\1"),
        (r" ?([\u2013\u2014]) ?", r"\1"),
    ]
]
_FORMAT_1_SPACE = re.compile(rf" @([-.,])@ | (?=[,.;:!?%)\]](?!\w)|{_CLITIC})|(?<=[(\[]) ")
_QUOTE = re.compile(r'( ?)"( ?)')
_CLINGING = re.compile(rf"(?:[,.;:!?%)\]]|\"(?![^\s,.;:!?)])|{_CLITIC})[!-~]{{,20}}|[{_WIDE_STOPS}{_WIDE_CLOSERS}]+")
_SENTENCE_END = re.compile(
    rf"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?][\"')]*(?=$| [^a-z])|[{_WIDE_STOPS}][\"\u300d\u300f]?"
)


class Continuation(NamedTuple):
    """A text as raters see it, and what of it belongs to the prompt's last word, such as a comma."""

    clinging: str
    text: str


def shown_prompt(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return "\n".join(_tidy(line)[0] for line in prompt.strip().splitlines())
    return [{"role": turn["role"], "content": turn.get("content") or ""} for turn in prompt]


def continuation(
    prompt: Prompt, text: str, most_words: int, is_cut: bool = False, is_raw: bool = False
) -> Continuation:
    """A raw text is a model's own, which goes on with the prompt's last word unless it opens with a space."""
    if is_cut:
        text = _without_half_a_word(text)
    is_quoted = isinstance(prompt, str) and _tidy(prompt.rpartition("\n")[2])[1]
    lines = [_tidy(line, is_quoted and not number)[0] for number, line in enumerate(text.splitlines())]
    tidy = " ".join(filter(None, lines))
    clinging = ""
    if isinstance(prompt, str):
        goes_on = re.match(r"(?: @-@ |-)\w", text) or (is_raw and re.match("[a-z]", text))
        match = re.match(r"\S{1,20}", tidy) if goes_on and prompt[-1:].isalpha() else _CLINGING.match(tidy)
        if match:
            clinging, tidy = match[0], tidy[match.end() :].lstrip()
    return Continuation(clinging, _shortened(tidy, most_words, is_cut))


def joined(context: Prompt, continuations: Sequence[Continuation]) -> tuple[Prompt, list[str]]:
    """A prompt is cut after its last word's punctuation, so a reference never opens with a comma. Nor may another."""
    if not isinstance(context, str):
        return context, [text for _, text in continuations]
    if len({clinging for clinging, _ in continuations}) == 1:
        return context + continuations[0].clinging, [text for _, text in continuations]
    start = _last_word_start(context)  # they disagree about the last word, so each text opens with it
    return context[:start], [f"{context[start:]}{clinging} {text}".strip() for clinging, text in continuations]


def _without_half_a_word(text: str) -> str:
    text = text.rstrip("\ufffd")
    return text[: _last_word_start(text)] if text[-1:].isalnum() else text


def _last_word_start(text: str) -> int:
    return [0, 0, *word_ends(text)][-2]


def _tidy(line: str, is_quoted: bool = False) -> tuple[str, bool]:
    """And whether a quotation is open at its end."""

    def placed(quote: re.Match[str]) -> str:
        nonlocal is_quoted
        before = quote[1] or quote.start() == 0
        after = quote[2] or quote.end() == len(line)
        if before and after:  # only the quotes so far tell which way it faces
            is_quoted = not is_quoted
            return ' "' if is_quoted else '" '
        is_quoted = bool(before) and line[quote.end()] not in ",.;:!?)"
        return quote[0] if is_quoted else f'"{quote[2]}'

    line = " ".join(line.translate(_PLAIN_QUOTES).split())
    for pattern, right in _RESPELLINGS:
        line = pattern.sub(right, line)
    return _QUOTE.sub(placed, line).strip(), is_quoted


def _shortened(text: str, most_words: int, is_cut: bool) -> str:
    """Cut after a sentence where that leaves enough, and then with no mark, like a text that ended by itself."""
    ends = word_ends(text)
    if not text or (len(ends) <= most_words and not is_cut):
        return text
    limit = [0, *ends[:most_words]][-1]
    stop = max((match.end() for match in _SENTENCE_END.finditer(text) if match.end() <= limit), default=0)
    return text[:stop] if 4 * stop > limit else f"{text[:limit].rstrip(',;:')} {CUT_MARK}".lstrip()


def prompt_in_format_1(prompt: Prompt) -> Prompt:
    """Format 1 showed texts in another form, and so gave items other ids. Its ratings count by way of these."""
    if isinstance(prompt, str):
        return "\n".join(map(_spaced_in_format_1, prompt.strip().splitlines()))
    return shown_prompt(prompt)


def text_in_format_1(text: str, most_words: int, is_cut: bool) -> str:
    text = _spaced_in_format_1(text)
    ends = [0, *word_ends(text)]
    count = len(ends) - 1
    if count <= most_words and not is_cut:
        return text
    kept = min(max(count - is_cut, 0), most_words)
    return f"{text[: ends[kept]]} …".lstrip()


def _spaced_in_format_1(text: str) -> str:
    return _FORMAT_1_SPACE.sub(r"\1", " ".join(text.translate(_PLAIN_QUOTES).split()))
