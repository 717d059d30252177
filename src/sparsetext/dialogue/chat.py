"""A conversation with a model, one reply at a time."""

from collections.abc import Callable

import numpy as np

from sparsetext.common.checks import check_positive, check_seed, check_unicode
from sparsetext.data.chat import ChatFormat, prompt_limit, with_system
from sparsetext.data.records import Message
from sparsetext.data.tokens import decode
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.engine import Sample, Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel, ModelLike


class Chat:
    def __init__(
        self,
        model: ModelLike,
        system: str,
        decoder: str | None,
        max_new_tokens: int,
        seed: int | None,
        device: str | None = None,
    ) -> None:
        check_positive(max_new_tokens=max_new_tokens)
        check_seed(seed)
        self.source, self.system, self.max_new_tokens = LanguageModel(model, device), system, max_new_tokens
        self.use(decoder)
        self.turns: list[Message] = []
        self._format, self._random = ChatFormat(self.source.tokenizer), np.random.default_rng(seed)
        self._stops = self.source.stop_tokens | self._format.end_tokens()

    def use(self, decoder: str | None) -> None:
        self.decoder = resolve(decoder, self.source.native)

    def reset(self) -> None:
        self.turns = []

    def reply(self, text: str, on_token: Callable[[str, int], None]) -> None:
        """`on_token` gets each piece of text with its support. An interrupted reply stays as far as it got."""
        source, turns = self.source, [*self.turns, {"role": "user", "content": text}]
        check_unicode(self.system + text)
        prompt = self._format.prompt(with_system(self.system, turns), prompt_limit(source.context, self.max_new_tokens))
        sample, stream, begun = Sample(prompt, self._random), TextStream(source.tokenizer), False

        def show(sample: Sample, final: bool = False) -> None:
            nonlocal begun
            piece = stream.new_text(sample, final)
            if piece := piece if begun else piece.lstrip():
                begun = True
                on_token(piece, sample.support[-1])

        sampler = Sampler(self.decoder, self.max_new_tokens, self._stops, source.context, on_token=show)
        try:
            sampler.run(source.model, [sample])
            show(sample, final=True)
        finally:
            if sample.tokens:
                reply = decode(source.tokenizer, sample.content, after=prompt).strip()
                self.turns = [*turns, {"role": "assistant", "content": reply}]
