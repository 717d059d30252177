"""Text for tokens as they arrive."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.data.text import finished, spell


def check_stops(stop: str | Sequence[str] | None) -> list[str]:
    stops = [stop] if isinstance(stop, str) else list(stop or ())
    if not all(isinstance(text, str) and text for text in stops):
        raise InputError("A stop string must be a text that is not empty.")
    return stops


@dataclass(eq=False)
class TextStream:
    """It holds back what is unfinished: part of a character, or what may become a stop string."""

    tokenizer: PreTrainedTokenizerBase
    prompt: Sequence[int]
    stops: Sequence[str] = ()
    is_reply: bool = False
    text: str = ""  # all that has been given out
    stopped: bool = False  # a stop string came

    def __post_init__(self) -> None:
        self._before = self.prompt
        self._tokens_read = 0
        self._held = ""
        # After an invitation such as "Assistant:", the model writes a space that belongs to the template.
        self._opens_with_a_space = (
            self.is_reply and not spell(self.tokenizer, self.prompt[-1:], self.prompt[-2:-1])[-1:].isspace()
        )

    @property
    def length(self) -> int:
        """Of the text that has been read, given out or not."""
        return len(self.text) + len(self._held)

    def new_text(self, tokens: Sequence[int], final: bool = False) -> str:
        """Given all the tokens so far."""
        if self.stopped:
            return ""
        spelled = spell(self.tokenizer, tokens[self._tokens_read :], self._before)
        whole = finished(self.tokenizer, tokens[self._tokens_read :], spelled)
        text = self._held + whole
        if self._opens_with_a_space and not self.length:
            text = text.lstrip()
        if spans := [(text.index(stop) + len(stop), text.index(stop)) for stop in self.stops if stop in text]:
            self.stopped = True
            end = min(spans)[1]  # the first to be complete, wherever the tokens divide
        elif final:
            end = len(text)
        elif whole != spelled:
            return ""
        else:
            starts = range(max(len(text) - max(map(len, self.stops), default=0), 0), len(text))
            end = next((at for at in starts if any(stop.startswith(text[at:]) for stop in self.stops)), len(text))
        self._before = tokens[-1:] or self._before
        self._tokens_read = len(tokens)
        self._held = text[end:]
        self.text += text[:end]
        return text[:end]
