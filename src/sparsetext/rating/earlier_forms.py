"""How earlier releases showed texts. That gave items their ids, so stored answers count by way of these: never edit."""

import re
from collections.abc import Sequence

from sparsetext.common.text import word_ends
from sparsetext.rating.form import Continuation, Form, Prompt, last_word_start, shortened, turns, without_half_a_word

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_CLITIC = r"(?:'(?:s|re|ve|ll|d|m|t)|n't)\b"
_FIRST_SPACE = re.compile(rf" @([-.,])@ | (?=[,.;:!?%)\]](?!\w)|{_CLITIC})|(?<=[(\[]) ")
_SECOND_SPELLINGS = [
    (r"^(?: ?=)+ (?=\w[^=]*(?: =)*$)|(?: =)+$", ""),
    (r" ?@([-.,])@ ?", r"\1"),
    (rf" (?=[,.;:!?%)\]](?!\w)|{_CLITIC})|(?<=[(\[$£€]) |(?<=s) (?=' )", ""),
    (r"(?<=\d) (:) (?=\d)", r"\1"),
    (r"(?<=\w) (/) (?=\w)", r"\1"),
    (r" ?([\u2013\u2014]) ?", r"\1"),
]
_SECOND_CLINGING = re.compile(
    rf"(?:[,.;:!?%)\]]|\"(?![^\s,.;:!?)])|{_CLITIC})[!-~]{{,20}}"
    "|[\u3002\uff01\uff1f\uff0c\u3001\uff1b\uff1a\u300d\u300f\uff09]+"
)


def _first_line(text: str) -> str:
    return _FIRST_SPACE.sub(r"\1", " ".join(text.translate(_PLAIN_QUOTES).split()))


def _first_context(prompt: Prompt) -> Prompt:
    return "\n".join(map(_first_line, prompt.strip().splitlines())) if isinstance(prompt, str) else turns(prompt)


def _first_continuation(_prompt: Prompt, text: str, most_words: int, is_cut: bool, _is_raw: bool) -> Continuation:
    text = _first_line(text)
    ends = [0, *word_ends(text)]
    count = len(ends) - 1
    if count <= most_words and not is_cut:
        return Continuation("", text)
    kept = min(max(count - is_cut, 0), most_words)
    return Continuation("", f"{text[: ends[kept]]} …".lstrip())


def _second_line(line: str, is_quoted: bool = False) -> tuple[str, bool]:
    def placed(quote: re.Match[str]) -> str:
        nonlocal is_quoted
        before = quote[1] or quote.start() == 0
        after = quote[2] or quote.end() == len(line)
        if before and after:
            is_quoted = not is_quoted
            return ' "' if is_quoted else '" '
        is_quoted = bool(before) and line[quote.end()] not in ",.;:!?)"
        return quote[0] if is_quoted else f'"{quote[2]}'

    line = " ".join(line.translate(_PLAIN_QUOTES).split())
    for pattern, right in _SECOND_SPELLINGS:
        line = re.sub(pattern, right, line)
    return re.sub(r'( ?)"( ?)', placed, line).strip(), is_quoted


def _second_context(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return "\n".join(_second_line(line)[0] for line in prompt.strip().splitlines())
    return turns(prompt)


def _second_continuation(prompt: Prompt, text: str, most_words: int, is_cut: bool, is_raw: bool) -> Continuation:
    if is_cut:
        text = without_half_a_word(text)
    is_quoted = isinstance(prompt, str) and _second_line(prompt.rpartition("\n")[2])[1]
    lines = [_second_line(line, is_quoted and not number)[0] for number, line in enumerate(text.splitlines())]
    tidy = " ".join(filter(None, lines))
    clinging = ""
    if isinstance(prompt, str):
        goes_on = re.match(r"(?: @-@ |-)\w", text) or (is_raw and re.match("[a-z]", text))
        match = re.match(r"\S{1,20}", tidy) if goes_on and prompt[-1:].isalpha() else _SECOND_CLINGING.match(tidy)
        if match:
            clinging, tidy = match[0], tidy[match.end() :].lstrip()
    return Continuation(clinging, shortened(tidy, most_words, is_cut))


def _joined(context: Prompt, continuations: Sequence[Continuation]) -> tuple[Prompt, list[str]]:
    if not isinstance(context, str):
        return context, [text for _, text in continuations]
    if len({clinging for clinging, _ in continuations}) == 1:
        return context + continuations[0].clinging, [text for _, text in continuations]
    start = last_word_start(context)
    return context[:start], [f"{context[start:]}{clinging} {text}".strip() for clinging, text in continuations]


EARLIER_FORMS = (
    Form(_second_context, _second_continuation, _joined, ("format 2",)),  # of databases 2 and 3
    Form(_first_context, _first_continuation, _joined, ()),
)
