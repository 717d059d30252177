"""From a user's settings to a sampler or a search."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.beams import BeamSearch
from sparsetext.generation.sampler import Draft, Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.models.discriminators import Discriminators
from sparsetext.models.loading import LanguageModel

GUIDED_BEAMS, GUIDED_TEMPERATURE = 10, 1.8


class Search:
    """With neither setting, it is plain sampling."""

    def __init__(self, beams: int | None = None, guide: Discriminators | None = None) -> None:
        check_positive(beams=beams)
        self.beams, self.guide = beams or (guide and GUIDED_BEAMS), guide

    @classmethod
    def opened(cls, source: LanguageModel, beams: int | None, discriminators: str | Path | None) -> "Search":
        return cls(beams, None if discriminators is None else Discriminators.load(Path(discriminators), source))

    def check(self, decoder: Decoder) -> None:
        if self.beams and decoder.family.feedback:
            raise InputError(f"{decoder.family.name} follows its own draws, so no search can use it. Choose another.")

    def over(
        self,
        sampler: Sampler,
        source: LanguageModel,
        stops: Sequence[str] = (),
        ends: Callable[[Draft, int], bool] = lambda draft, token: False,
    ) -> Sampler:
        """`ends` is for end tokens that differ between drafts."""
        if not self.beams:
            return sampler
        self.check(sampler.decoder)

        def finishes(draft: Draft, tokens: list[int]) -> bool:
            if (is_end := ends(draft, tokens[-1])) or not stops:
                return is_end
            stream = TextStream(source.tokenizer, draft.prompt, stops)
            stream.new_text(tokens)
            return stream.stopped

        temperature = GUIDED_TEMPERATURE if self.guide else 0
        return BeamSearch(
            **vars(sampler), beams=self.beams, guide=self.guide, temperature=temperature, finishes=finishes
        )
