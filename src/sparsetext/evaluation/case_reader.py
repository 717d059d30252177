"""Prompts and the texts after them, as one model's tokens."""

from sparsetext.common.errors import InputError
from sparsetext.data.cases import Case
from sparsetext.data.conversation import Turn
from sparsetext.data.examples import Example
from sparsetext.data.reading import Findings
from sparsetext.data.tokens import clipped, encode_after
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.models.loading import LanguageModel


class CaseReader:
    def __init__(self, source: LanguageModel) -> None:
        self.source, self.encoder = source, PromptEncoder(source)

    def prompt(self, case: Case) -> list[int]:
        tokens, context = self.encoder.tokens(case.prompt, Findings()), self.source.context
        if context and len(tokens) >= context:
            raise InputError(
                f"The prompt {case.id!r} leaves no room in the context of {self.source.name}, {context:,} tokens. "
                "Shorten it, or leave its record out."
            )
        return tokens

    def example(self, case: Case, text: str, with_end: bool) -> Example:
        """The text is its one span, with or without the token that ends it. It may be longer than the context."""
        tokenizer, chat, context = self.source.tokenizer, self.encoder.chat_format, self.source.context
        if isinstance(case.prompt, str):
            # The end of a long prompt is what the text follows.
            opening = clipped(tokenizer, case.prompt, context, keep_end=True)
            prompt = self.encoder.tokens(opening, Findings(), clip=False)
            end = [tokenizer.eos_token_id] if with_end and tokenizer.eos_token_id is not None else []
            tokens = prompt + encode_after(tokenizer, [(opening, text)])[0] + end
            first, last = len(prompt), len(tokens)
        else:
            tokens, spans, _ = chat.example(
                case.prompt.with_turns([*case.prompt.turns, Turn.spoken("assistant", text)])
            )
            first, last = spans[-1] if spans else (len(tokens), len(tokens))
            while not with_end and last > first and tokens[last - 1] in chat.end_tokens():
                last -= 1
        self.source.check_token(max(tokens))
        return Example(tokens[:last], [[first, last]], is_reply=True)

    def reference(self, case: Case) -> Example:
        whole = self.example(case, case.following(case.reference, case.is_raw), case.is_whole)
        return whole.cut(self.source.context) if self.source.context else whole
