"""Text for tokens as they arrive."""

from collections.abc import Sequence
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.data.text import finished, spell


def check_stops(stop: str | Sequence[str] | None) -> list[str]:
    stops = [stop] if isinstance(stop, str) else list(stop or ())
    if not all(isinstance(text, str) and text for text in stops):
        raise InputError("A stop string must be a text that is not empty.")
    return stops


class TextStream:
    """It holds back what is unfinished: part of a character, or what may become a stop string."""

    def __init__(
        self, tokenizer: Any, prompt: Sequence[int], stops: Sequence[str] = (), is_reply: bool = False
    ) -> None:
        self.tokenizer, self.stops, self.is_reply = tokenizer, stops, is_reply
        self.text, self.stopped = "", False  # all that has been given out; whether a stop string came
        self._before, self._read, self._held = prompt, 0, ""
        # After an invitation such as "Assistant:", the model writes a space that belongs to the template.
        self._opens_with_a_space = is_reply and not spell(tokenizer, prompt[-1:], prompt[-2:-1])[-1:].isspace()

    @property
    def length(self) -> int:
        """Of the text that has been read, given out or not."""
        return len(self.text) + len(self._held)

    def new_text(self, tokens: Sequence[int], final: bool = False) -> str:
        """Given all the tokens so far."""
        if self.stopped:
            return ""
        spelled = spell(self.tokenizer, tokens[self._read :], self._before)
        whole = finished(self.tokenizer, tokens[self._read :], spelled)
        text = self._held + whole
        if self._opens_with_a_space and not self.length:
            text = text.lstrip()
        if found := [(text.index(stop) + len(stop), text.index(stop)) for stop in self.stops if stop in text]:
            self.stopped, end = True, min(found)[1]  # the first to be complete, wherever the tokens divide
        elif final:
            end = len(text)
        elif whole != spelled:
            return ""
        else:
            starts = range(max(len(text) - max(map(len, self.stops), default=0), 0), len(text))
            end = next((at for at in starts if any(stop.startswith(text[at:]) for stop in self.stops)), len(text))
        self._before, self._read, self._held = tokens[-1:] or self._before, len(tokens), text[end:]
        self.text += text[:end]
        return text[:end]
