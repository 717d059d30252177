"""What flows through a study: settings, and the samples that providers write and scorers add columns to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparsetext.answers import Grade
from sparsetext.studies.result import SettingResult, ShownToken, TokenDetails
from sparsetext.studies.statistics.estimates import Estimate

if TYPE_CHECKING:  # these load PyTorch, which a page of saved results does without
    from sparsetext.decoding.decoders import Decoder
    from sparsetext.generation.search import Search


@dataclass(slots=True)
class Sample:
    text: str
    ended: bool | None  # by itself and not at the cap, where that is known
    is_raw: bool = True  # it has the spaces that it was written with, so it may go on inside the prompt's last word
    failure: str | None = None  # why a server gave no text
    log_probs: Sequence[float] = ()
    token_ids: Sequence[int] = ()
    shown_tokens: Sequence[ShownToken] = ()
    decoder_time: Sequence[float] | None = None  # microseconds for a token, and the batch's size

    # The scorers' columns.
    grade: Grade | None = None
    judge_nats: float | None = None
    judge_bytes: int = 0
    judge_surprise: float = 0.0  # its nats, with each token's raised to the entropy before it
    embedding: np.ndarray | None = None  # an empty text has none
    coherence: float = 0.0
    repeated: float = 0.0
    quality: float | None = None
    referee_replies: Sequence[str] = ()
    referee_outcome: float | None = 0.5  # None if a reply was not read

    @property
    def is_undecided(self) -> bool:
        """It gave no answer, but had no fair chance to."""
        has_answer = self.grade is not None and self.grade.answer is not None
        return not has_answer and (self.ended is False or self.failure is not None)


class TokenScores(NamedTuple):
    """One decoder's next-token metrics, summed over each block. ε-perplexity is summed as its logarithm."""

    tokens: np.ndarray
    sums: dict[str, np.ndarray]
    details: TokenDetails
    vocabulary: int = 0
    tokenization: str = ""  # only scores of one tokenization can be paired

    def mean(self, key: str) -> float:
        return float(self.sums[key].sum() / self.tokens.sum())


@dataclass(eq=False)
class Setting:
    """A system with one of its decoders, or the references."""

    info: SettingResult  # its names. The summary adds its scores.
    identity: object = None  # JSON of all that its samples depend on, apart from the prompt, the seed and the limits
    source: object = None  # settings with one source and one family of decoders are one family
    decoder: "Decoder | None" = None
    search: "Search | None" = None
    competes: bool = True  # or else it only adds a point to a curve of next-token metrics
    is_unmatched: bool = False  # it could not be brought to the support of its rivals
    unreadable_by: Sequence[str] = ()  # the default "judge" and "encoder", if its texts are not English
    samples: list[list[Sample]] = field(default_factory=list)  # [prompts][seeds]
    tokens: TokenScores | None = None
    why_unscored: str = ""  # what its decoder does that leaves it without those, as in "throws dice"
    mauve: Estimate | None = None

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def is_search(self) -> bool:
        return bool(self.search and self.search.beams)
