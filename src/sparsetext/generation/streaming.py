"""Text for tokens as they arrive."""

from typing import Any

from sparsetext.data.tokens import decode
from sparsetext.generation.engine import Sample


class TextStream:
    """One character may take several tokens, so unfinished ones are held back."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._shown = 0

    def new_text(self, sample: Sample, final: bool = False) -> str:
        tokens = sample.content
        text = decode(self.tokenizer, tokens[self._shown :], after=sample.prompt[-8:] + tokens[: self._shown])
        if text.endswith("\ufffd") and not final:
            return ""
        self._shown = len(tokens)
        return text
