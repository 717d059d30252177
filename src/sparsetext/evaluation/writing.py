"""A model writing after many prompts, for every job that measures generated text."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from sparsetext.data.cases import Case
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.generation.sampler import Draft, Sampler
from sparsetext.generation.searching import Search
from sparsetext.generation.streaming import TextStream
from sparsetext.metrics.text_figures import Text
from sparsetext.models.loading import LanguageModel


def write(
    source: LanguageModel, sampler: Sampler, drafts: list[Draft], stops: Sequence[str], on_finish: Callable[[], object]
) -> list[Text]:
    streams = {draft: TextStream(source.tokenizer, draft.prompt, stops) for draft in drafts}

    def is_stopped(draft: Draft) -> bool:
        streams[draft].new_text(draft.content)
        return streams[draft].stopped

    if stops:
        sampler.on_token = is_stopped
    sampler.run(source.model, drafts, lambda _: on_finish())
    for draft, stream in streams.items():
        stream.new_text(draft.content, final=True)
    return [Text(stream.text, draft.ended or stream.stopped) for draft, stream in streams.items()]


class CaseWriter:
    def __init__(
        self, source: LanguageModel, max_new_tokens: int, batch_size: int = 16, stops: Sequence[str] = ()
    ) -> None:
        self.source, self.reader = source, CaseReader(source)
        self.max_new_tokens, self.batch_size, self.stops = max_new_tokens, batch_size, stops

    def write(
        self,
        decoder: Decoder,
        cases: Sequence[Case],
        seeds: Sequence[int],
        on_finish: Callable[[], object],
        search: Search | None = None,
    ) -> list[list[tuple[Text, Draft]]]:
        """[prompts][seeds]. A sample's random numbers follow from its id and seed alone, the same for all systems."""
        drafts = [
            [Draft(prompt, _random(case, seed)) for seed in seeds]
            for case, prompt in zip(cases, map(self.reader.prompt, cases), strict=True)
        ]
        texts = {}
        for is_chat in dict.fromkeys(case.is_chat for case in cases):
            alike = [draft for case, own in zip(cases, drafts, strict=True) if case.is_chat == is_chat for draft in own]
            ends = self.reader.encoder.end_tokens(is_chat)
            sampler = Sampler(decoder, self.max_new_tokens, ends, self.source.context, self.batch_size)
            sampler = search.over(sampler, self.source, self.stops) if search else sampler
            for draft, text in zip(alike, write(self.source, sampler, alike, self.stops, on_finish), strict=True):
                texts[draft] = text._replace(text=text.text.strip()) if is_chat else text
        return [[(texts[draft], draft) for draft in own] for own in drafts]


def _random(case: Case, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, int.from_bytes(hashlib.sha256(str(case.id).encode()).digest()[:8])])
