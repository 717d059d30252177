"""A prompt as the tokens that the model continues."""

from sparsetext.common.errors import InputError
from sparsetext.data.chat import ChatFormat
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.reading import Findings
from sparsetext.data.template import check_keys
from sparsetext.data.tokens import clipped, encode, start_tokens, without_start
from sparsetext.models.loading import LanguageModel


class PromptEncoder:
    def __init__(self, source: LanguageModel, chat: bool = False, system: str | None = None) -> None:
        self.source = source
        self.chat = chat or bool(system)
        self.system = system or ""
        self.chat_format = ChatFormat(source.tokenizer)
        self._start = start_tokens(source.tokenizer)

    def is_chat(self, prompt: str | Conversation) -> bool:
        return self.chat or isinstance(prompt, Conversation)

    def end_tokens(self, is_chat: bool) -> set[int]:
        return self.source.stop_tokens | (self.chat_format.end_tokens() if is_chat else set())

    def tokens(self, prompt: str | Conversation, findings: Findings, clip: bool = True) -> list[int]:
        """Of a prompt far beyond the context, only enough to refuse it."""
        tokenizer = self.source.tokenizer
        context = self.source.context if clip else None
        if isinstance(prompt, str) and not self.chat:
            text = clipped(tokenizer, without_start(tokenizer, prompt, self._start), context)
            tokens = self._start + encode(tokenizer, text)
        else:
            conversation = Conversation([Turn("user", prompt)]) if isinstance(prompt, str) else prompt
            conversation = conversation.with_system(self.system)
            check_keys(self.chat_format.template, conversation, findings)
            tokens = self.chat_format.prompt(conversation, context, keep_all=True)
        if not tokens:
            tokens = [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None][:1]
        if not tokens:
            raise InputError("This model has no start token, so it needs a prompt that is not empty.")
        self.source.check_token(max(tokens))
        return list(tokens)
