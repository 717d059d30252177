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
        self.source = LanguageModel(model, device)
        self.system = system
        self.max_new_tokens = max_new_tokens
        self.use(decoder)
        self.turns: list[Turn] = []
        self._format = ChatFormat(self.source.tokenizer)
        self._random = np.random.default_rng(seed)

    def use(self, decoder: DecoderLike | None) -> None:
        self.decoder = self.source.decoder(decoder)

    def reset(self) -> None:
        self.turns = []

    def reply(self, text: str, on_token: Callable[[str, int], None]) -> None:
        """`on_token` gets each token's text with its support. An interrupted reply stays as far as it got."""
        turns = [*self.turns, Turn("user", text)]
        check_unicode(self.system + text)
        conversation = Conversation(turns).with_system(self.system)
        prompt = self._format.prompt(conversation, prompt_limit(self.source.context, self.max_new_tokens))

        def show(new_text: str) -> None:
            has_begun = bool(generation.stream.text.removesuffix(new_text).strip())
            shown = new_text if has_begun else new_text.lstrip()
            if shown:
                on_token(shown, generation.support[-1])

        sampler = TextSampler(self.source, self.decoder, self.max_new_tokens)
        generation = sampler.start(prompt, self._random, is_chat=True, on_text=show)
        try:
            sampler.run([generation])
        finally:
            if generation.tokens:
                self.turns = [*turns, Turn("assistant", generation.stream.text.strip())]
