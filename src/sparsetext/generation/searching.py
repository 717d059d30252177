"""From a user's settings to a sampler or a search."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.beams import BeamSearch
from sparsetext.generation.sampler import Sampler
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

    def over(self, sampler: Sampler, finishes: Callable[[Any, list[int]], bool] = lambda *_: False) -> Sampler:
        """`finishes` tells whether a draft would be finished with these tokens."""
        if not self.beams:
            return sampler
        self.check(sampler.decoder)
        temperature = GUIDED_TEMPERATURE if self.guide else 0
        return BeamSearch(
            **vars(sampler), beams=self.beams, guide=self.guide, temperature=temperature, finishes=finishes
        )
