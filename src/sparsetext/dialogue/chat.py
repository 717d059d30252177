"""A conversation with a model, one reply at a time."""

from collections.abc import Callable

import numpy as np

from sparsetext.common.checks import check_positive, check_seed, check_unicode
from sparsetext.data.chat import ChatFormat, prompt_limit
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.decoding.decoders import DecoderLike
from sparsetext.generation.sampler import Draft, Sampler
from sparsetext.generation.streaming import TextStream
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
        self._stops = self.source.stop_tokens | self._format.end_tokens()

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
        stream, draft = TextStream(source.tokenizer, prompt), Draft(prompt, self._random)

        def show(draft: Draft, final: bool = False) -> None:
            begun, piece = bool(stream.text.strip()), stream.new_text(draft.content, final)
            if piece := piece if begun else piece.lstrip():
                on_token(piece, draft.support[-1])

        sampler = Sampler(self.decoder, self.max_new_tokens, self._stops, source.context, on_token=show)
        try:
            sampler.run(source.model, [draft], lambda draft: show(draft, final=True))
        finally:
            if draft.tokens:
                self.turns = [*turns, Turn("assistant", stream.text.strip())]
