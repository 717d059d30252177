"""From requests to the generations that a decode loop fills in, and from those back to samples."""

import hashlib
import time
from collections.abc import Sequence
from typing import Self

import numpy as np

from sparsetext.answers import stop_place
from sparsetext.common.errors import InputError
from sparsetext.data.text import spell
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.generation.text_sampler import TextGeneration, TextSampler
from sparsetext.studies.config import Config
from sparsetext.studies.context import LocalModel
from sparsetext.studies.metrics.cost import sample_time
from sparsetext.studies.providers.base import Request, SaveSamples
from sparsetext.studies.result import ShownToken
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.views import SHOWN_SAMPLES

_ALTERNATIVES = 5  # shown for each token of `evaluate`'s first samples
_SECONDS_BETWEEN_SAVES = 60


class Generations:
    def __init__(self, config: Config, model: LocalModel, requests: Sequence[Request], save: SaveSamples) -> None:
        self.samplers: dict[TextGeneration, Sampler] = {}
        self._config = config
        self._model = model
        self._save = save
        self._requests: dict[TextGeneration, Request] = {}
        self._finished: dict[Request, Sample] = {}
        self._saved_at = time.monotonic()

        prompts = {request.prompt.digest: request.prompt for request in requests}
        tokens = {key: model.tokens(prompt) for key, prompt in prompts.items()}
        writers: dict[tuple[Setting, bool], TextSampler] = {}
        for request in requests:
            kind = request.setting, request.is_coupled
            if kind not in writers:
                writers[kind] = self._writer(request)
            generation = self._start(writers[kind], request, tokens[request.prompt.digest])
            self.samplers[generation] = writers[kind].sampler
            self._requests[generation] = request

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """A mistake in one decoder does not cost the samples that were finished."""
        if kind is None or issubclass(kind, InputError):
            self.save()

    def finish(self, generation: TextGeneration) -> None:
        """It is saved with its batch, so that a resumed run has the same batches and rounds alike.

        A long batch is saved in parts, as losing it would matter more.
        """
        request = self._requests.pop(generation)
        self._finished[request] = self._sample(request, generation)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        finished, self._finished = self._finished, {}
        self._save(finished)
        self._saved_at = time.monotonic()

    def _writer(self, request: Request) -> TextSampler:
        setting = request.setting
        assert setting.decoder
        stops = request.stops if setting.is_search else ()  # a search must know them to rank its beams
        size = self._config.texts_at_once
        writer = TextSampler(self._model.source, setting.decoder, request.max_new_tokens, stops, setting.search, size)
        writer.sampler.is_timed = self._config.kind == "study"
        if request.prompt.tokens:  # `evaluate` shows them, and draws as `generate` does
            writer.sampler.alternatives = _ALTERNATIVES
        else:
            writer.sampler.is_coupled = request.is_coupled
        return writer

    def _start(self, writer: TextSampler, request: Request, tokens: list[int]) -> TextGeneration:
        prompt = request.prompt
        is_reply = prompt.tokens.is_reply if prompt.tokens else prompt.is_chat
        generation = writer.start(tokens, _random_numbers(request), is_reply)
        stream = generation.stream
        if prompt.is_chat and stream.tokenizer.decode(tokens[-8:]).rstrip().endswith("<think>"):
            stream.text = "<think>"  # or reasoning that is cut off has no mark at all

        def after_token(_new_text: str) -> None:
            request.on_token()
            stream.stopped |= stop_place(stream.text, request.stops, prompt.is_chat) is not None

        generation.on_text = after_token
        return generation

    def _sample(self, request: Request, generation: TextGeneration) -> Sample:
        generation.read(final=True)
        stream = generation.stream
        sample = Sample(stream.text, generation.ended or stream.stopped, log_probs=generation.log_probs)
        sample.decoder_time = sample_time(generation.step_times)
        generation.step_times.clear()
        if request.prompt.tokens:
            sample.token_ids = generation.content
            sample.shown_tokens = _shown_tokens(generation) if int(request.prompt.id) < SHOWN_SAMPLES else ()
        return sample


def _shown_tokens(generation: TextGeneration) -> list[ShownToken]:
    tokenizer = generation.stream.tokenizer
    stream = TextStream(tokenizer, generation.prompt)
    shown = []
    for place in range(len(generation.content)):
        before = generation.prompt + generation.tokens[:place]
        others = [(spell(tokenizer, [token], before), round(p, 5)) for token, p in generation.alternatives[place]]
        text = stream.new_text(generation.tokens[: place + 1], final=place + 1 == len(generation.content))
        shown.append(ShownToken(text=text, support=generation.support[place], alternatives=others))
    return shown


def _random_numbers(request: Request) -> np.random.Generator:
    """They follow from the prompt's id and the seed alone, and are the same for all settings."""
    if request.prompt.tokens:  # those that `generate` gives a prompt in that place
        return np.random.default_rng(np.random.SeedSequence(request.seed, spawn_key=[int(request.prompt.id)]))
    number = int.from_bytes(hashlib.sha256(str(request.prompt.id).encode()).digest()[:8])
    return np.random.default_rng([request.seed, number])
