"""Writing text: the one place that puts a decoder, a search and the rule for stopping together."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparsetext.data.chat import ChatFormat
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.sample import Callback, Generation
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import Search
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel


@dataclass(eq=False, kw_only=True)
class TextGeneration(Generation):
    """It stops at one of its end tokens, or before a stop string."""

    end_tokens: Collection[int]
    stream: TextStream
    on_text: Callable[[str], object] | None = None

    def read(self, final: bool = False) -> bool:
        """After each token. Returns whether a stop string came."""
        self.ended = self.tokens[-1] in self.end_tokens
        if final or self.stream.stops or self.on_text:
            text = self.stream.new_text(self.content, final)
            if self.on_text:
                self.on_text(text)
        return self.stream.stopped

    def would_stop(self, tokens: list[int]) -> bool:
        """For a search, which tries tokens before it keeps them."""
        trial = TextStream(self.stream.tokenizer, self.prompt, self.stream.stops, self.stream.is_reply)
        if trial.stops:
            trial.new_text(tokens)
        return trial.stopped or tokens[-1] in self.end_tokens


class TextSampler:
    def __init__(
        self,
        source: LanguageModel,
        decoder: Decoder,
        max_new_tokens: int,
        stops: Sequence[str] = (),
        search: Search | None = None,
        batch_size: int = 16,
    ) -> None:
        self.source = source
        self.stops = stops
        plain = Sampler(decoder, max_new_tokens, (), source.context, batch_size, on_token=TextGeneration.read)
        self.sampler = search.over(plain, TextGeneration.would_stop) if search else plain

    def start(
        self,
        prompt: list[int],
        random: np.random.Generator,
        is_chat: bool = False,
        on_text: Callable[[str], object] | None = None,
    ) -> TextGeneration:
        """A reply also ends at the token that closes a turn."""
        stream = TextStream(self.source.tokenizer, prompt, self.stops, is_reply=is_chat)
        ends = self._reply_ends if is_chat else self.source.stop_tokens
        return TextGeneration(prompt, random, end_tokens=ends, stream=stream, on_text=on_text)

    def run(self, generations: list[TextGeneration], on_finish: Callback = lambda _: None) -> None:
        def finish(generation: TextGeneration) -> None:
            generation.read(final=True)
            on_finish(generation)

        self.sampler.run(self.source.model, generations, finish)

    @cached_property
    def _reply_ends(self) -> set[int]:
        return self.source.stop_tokens | ChatFormat(self.source.tokenizer).end_tokens()
