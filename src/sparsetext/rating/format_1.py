"""Release 875cdeb showed texts in another form, and so gave items other ids. Its ratings count by way of this."""

import re

from sparsetext.common.text import word_ends
from sparsetext.rating.form import Prompt

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_LOOSE_SPACE = re.compile(r" @([-.,])@ | (?=[,.;:!?%)\]](?!\w)|(?:'(?:s|re|ve|ll|d|m|t)|n't)\b)|(?<=[(\[]) ")


def shown_prompt(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return "\n".join(map(_spaced, prompt.strip().splitlines()))
    return [{"role": turn["role"], "content": turn.get("content") or ""} for turn in prompt]


def shown_text(text: str, most_words: int, is_cut: bool) -> str:
    text = _spaced(text)
    ends = word_ends(text)
    kept = min(max(len(ends) - is_cut, 0), most_words)
    return text if kept == len(ends) and not is_cut else f"{text[: ends[kept - 1] if kept else 0]} …".lstrip()


def _spaced(text: str) -> str:
    return _LOOSE_SPACE.sub(lambda match: match[1] or "", " ".join(text.translate(_PLAIN_QUOTES).split()))
