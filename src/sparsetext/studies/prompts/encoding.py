"""Prompts and the texts after them, as one model's tokens."""

from sparsetext.common.errors import InputError
from sparsetext.data.conversation import Turn
from sparsetext.data.examples import Example
from sparsetext.data.reading import Findings
from sparsetext.data.tokens import clipped, encode_after
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.prompts.prompt import Prompt


class PromptReader:
    def __init__(self, source: LanguageModel) -> None:
        self.source = source
        self.encoder = PromptEncoder(source)

    def tokens(self, prompt: Prompt) -> list[int]:
        if prompt.tokens:
            return prompt.tokens.prompt
        tokens = self.encoder.tokens(prompt.content, Findings())
        context = self.source.context
        if context and len(tokens) >= context:
            raise InputError(
                f"The prompt {prompt.id!r} leaves no room in the context of {self.source.name}, {context:,} tokens. "
                "Shorten it, or leave its record out."
            )
        return tokens

    def example(self, prompt: Prompt, text: str, with_end: bool) -> Example:
        """The text is its one span, with or without the token that ends it. It may be longer than the context."""
        tokenizer = self.source.tokenizer
        if isinstance(prompt.content, str):
            # The end of a long prompt is what the text follows.
            opening = clipped(tokenizer, prompt.content, self.source.context, keep_end=True)
            before = self.encoder.tokens(opening, Findings(), clip=False)
            end = [tokenizer.eos_token_id] if with_end and tokenizer.eos_token_id is not None else []
            tokens = before + encode_after(tokenizer, [(opening, text)])[0] + end
            first, last = len(before), len(tokens)
        else:
            chat = self.encoder.chat_format
            turns = [*prompt.content.turns, Turn.spoken("assistant", text)]
            tokens, spans, _ = chat.example(prompt.content.with_turns(turns))
            first, last = spans[-1] if spans else (len(tokens), len(tokens))
            while not with_end and last > first and tokens[last - 1] in chat.end_tokens():
                last -= 1
        self.source.check_token(max(tokens))
        return Example(tokens[:last], [[first, last]], is_reply=True)

    def reference(self, prompt: Prompt) -> Example:
        whole = self.example(prompt, prompt.following(prompt.reference, prompt.is_raw), prompt.is_whole)
        return whole.cut(self.source.context) if self.source.context else whole
