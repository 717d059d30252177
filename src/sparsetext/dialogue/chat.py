"""A conversation with a model, one reply at a time."""

from collections.abc import Callable

import numpy as np

from sparsetext.common.checks import check_positive, check_seed, check_unicode
from sparsetext.data.chat import ChatFormat, prompt_limit
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.decoding.families import DecoderLike
from sparsetext.generation.text_sampler import TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike


class Chat:
    def __init__(
        self,
        model: ModelLike,
        system: str,
        decoder: DecoderLike | None,
        max_new_tokens: int,
        seed: int | None,
        device: str | None = None,
    ) -> None:
        check_positive(max_new_tokens=max_new_tokens)
        check_seed(seed)
        self.source, self.system, self.max_new_tokens = LanguageModel(model, device), system, max_new_tokens
        self.use(decoder)
        self.turns: list[Turn] = []
        self._format, self._random = ChatFormat(self.source.tokenizer), np.random.default_rng(seed)

    def use(self, decoder: DecoderLike | None) -> None:
        self.decoder = self.source.decoder(decoder)

    def reset(self) -> None:
        self.turns = []

    def reply(self, text: str, on_token: Callable[[str, int], None]) -> None:
        """`on_token` gets each piece of text with its support. An interrupted reply stays as far as it got."""
        source, turns = self.source, [*self.turns, Turn("user", text)]
        check_unicode(self.system + text)
        conversation = Conversation(turns).with_system(self.system)
        prompt = self._format.prompt(conversation, prompt_limit(source.context, self.max_new_tokens))

        def show(piece: str) -> None:
            has_begun = bool(draft.stream.text.removesuffix(piece).strip())
            if piece := piece if has_begun else piece.lstrip():
                on_token(piece, draft.support[-1])

        sampler = TextSampler(source, self.decoder, self.max_new_tokens)
        draft = sampler.start(prompt, self._random, is_chat=True, on_text=show)
        try:
            sampler.run([draft])
        finally:
            if draft.tokens:
                self.turns = [*turns, Turn("assistant", draft.stream.text.strip())]
