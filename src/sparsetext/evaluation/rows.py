"""What the bench for text works on: a job, the rows that are compared in it, and the writers of their texts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from sparsetext.answers import Check
from sparsetext.common.results import DecoderRow
from sparsetext.common.store import Store, digest
from sparsetext.data.cases import Case
from sparsetext.data.examples import batched
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.search import Search
from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.texts import Text, Texts

TRUE_TEXT = "true text"
# A piece has the same batches whoever computes it and whenever, so that rounding cannot change a sample.
_BATCHES_IN_A_PIECE = 8


@dataclass(eq=False)
class Job:
    cases: Sequence[Case]
    seeds: range
    max_new_tokens: int
    stops: Sequence[str] = ()
    batch_size: int = 16
    store: Store = field(default_factory=Store)
    check: Check | None = None

    def seeds_drawn(self, row: "Row") -> range:
        """Greedy decoding writes the same text whatever the seed, so it writes once."""
        return self.seeds[:1] if row.about.get("family") == "greedy" and not row.search.beams else self.seeds

    def all_seeds(self, drawn: list[Any]) -> list[Any]:
        return drawn * (len(self.seeds) // len(drawn))

    @cached_property
    def parts(self) -> list[list[int]]:
        """The places of the cases that are stored together."""
        return list(batched(range(len(self.cases)), max(_BATCHES_IN_A_PIECE * self.batch_size // len(self.seeds), 1)))

    @cached_property
    def true(self) -> "Row | None":
        if not all(case.references for case in self.cases):
            return None
        return Row(TRUE_TEXT, texts=[[Text(case.reference, case.is_whole, case.is_raw)] for case in self.cases])


@dataclass(eq=False)
class Row:
    """A system with one of its decoders, or the true text. The fields from `texts` on are filled in by the bench."""

    name: str
    writer: "Writer | None" = None  # none for texts that are there already
    decoder: Decoder | None = None
    search: Search = field(default_factory=Search)
    code: str = ""  # tells versions of a user's own sampler apart
    about: dict[str, Any] = field(default_factory=dict)  # the first keys of its row in a result
    texts: Texts = field(default_factory=list)
    scores: DecoderRow | None = None  # of its decoder on the references, with the sums of each
    tokenisation: str = ""  # only scores of one tokenisation can be paired
    mauve: Estimate | None = None


class Writer(Protocol):
    def write(self, job: Job, rows: Sequence[Row]) -> None:
        """Fill in the texts of all its rows, on every rank. What is costly goes through the job's store."""


def content_hash(cases: Sequence[Case]) -> str:
    def content(case: Case) -> list[Any]:
        options = {} if isinstance(case.prompt, str) else case.prompt.options
        return [str(case.id), case.shown_prompt, options, case.reference, case.is_whole, *case.other_references]

    return digest(list(map(content, cases)))
