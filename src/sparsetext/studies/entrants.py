"""The rows of a study. Finding them checks all that can be checked without loading a model's weights."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Case
from sparsetext.data.given_texts import read_given_texts
from sparsetext.decoding import from_file
from sparsetext.decoding.decoders import Decoder, listed
from sparsetext.decoding.families import Spec
from sparsetext.decoding.own import with_distinct_names
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.generation.searching import Search
from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.text_figures import Text
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.plan import Plan, System


@dataclass(eq=False)
class Model:
    name: str  # as the study's file has it
    source: LanguageModel
    revision: str


@dataclass(eq=False)
class Entrant:
    """A system with one of its decoders, or the true text. The rest is filled in as the study runs."""

    system: str
    model: Model | None = None
    decoder: Decoder | None = None
    code: str = ""  # tells versions of a user's own sampler apart
    name: str = ""
    search: Search = field(default_factory=Search)
    texts: list[list[Text]] = field(default_factory=list)  # [prompts][seeds], as are the next two
    log_probs: list[list[list[float]]] = field(default_factory=list)
    nats: list[list[float]] = field(default_factory=list)
    scores: Any = None  # a DecoderRow on the references, with the sums of each
    tokenisation: str = ""
    mauve: Estimate | None = None

    @property
    def can_score(self) -> bool:
        return self.decoder is not None and not self.decoder.family.feedback and not self.search.beams


class Models(dict[str, Model]):
    """By where they lie, so that systems share one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, name: str) -> Model:
        source = LanguageModel(self._plan.located(name), self._plan.device)
        place = str(source.folder or source.name)
        if place not in self:
            self[place] = Model(name, source, source.revision())
        return self[place]


def find_entrants(plan: Plan, models: Models, cases: Sequence[Case]) -> list[Entrant]:
    entrants = []
    for name, system in plan.systems.items():
        try:
            entrants += _entrants_of(name, system, plan, models, cases)
        except InputError as error:
            raise InputError(f"System {name!r}: {error}") from error
    for model in dict.fromkeys(entrant.model for entrant in entrants if entrant.model):
        reader, context = CaseReader(model.source), model.source.context
        longest = [len(reader.prompt(case)) + plan.max_new_tokens for case in cases]
        if cramped := context and sum(length > context for length in longest):
            logger.warning("The context of %s may cut the samples of %d prompts short.", model.name, cramped)
    for name, count in Counter(entrant.name for entrant in entrants).items():
        if count > 1:
            raise InputError(f"Two rows would be called {name!r}. Drop one, or rename its system.")
    return entrants


def find_baseline(plan: Plan, entrants: Sequence[Entrant]) -> Entrant:
    wanted = plan.baseline or "baseline"
    found = [e for e in entrants if e.name == wanted] or [e for e in entrants if e.system == wanted]
    if plan.baseline and len(found) != 1:
        raise InputError(f"`baseline` must name one row: {', '.join(repr(e.name) for e in found or entrants)}.")
    return (found or entrants)[0]


def _entrants_of(name: str, system: System, plan: Plan, models: Models, cases: Sequence[Case]) -> list[Entrant]:
    if system.model is None:
        texts = read_given_texts(plan.path(str(system.texts)), cases, plan.encoding, len(cases) == plan.prompts)
        return [Entrant(name, name=name, texts=texts)]
    given = listed(system.decoder) if isinstance(system.decoder, list | tuple) else [system.decoder]
    if not given or not all(each is None or isinstance(each, str | Spec) or callable(each) for each in given):
        raise InputError(
            "`decoder` must be a spec such as min-p:0.1, with no space after the colon, or a list of them."
        )
    model = models.open(system.model)
    loaded = with_distinct_names([from_file.decoder(d, plan.home) if isinstance(d, str) else d for d in given])
    decoders = list(map(model.source.decoder, loaded))
    search = Search.opened(model.source, system.beams, system.discriminators and plan.path(system.discriminators))
    for decoder in decoders:
        search.check(decoder)
    points = [each.spec if each.family.name == name else f"{name}, {each.spec}" for each in decoders]
    names = points if len(given) > 1 else [name]
    return [
        Entrant(name, model, decoder, _code(typed, decoder, plan), row, search)
        for typed, decoder, row in zip(given, decoders, names, strict=True)
    ]


def _code(typed: Any, decoder: Decoder, plan: Plan) -> str:
    if isinstance(typed, str) and (match := from_file.FROM_FILE.fullmatch(typed)):
        return hashlib.sha256(plan.path(match["path"]).read_bytes()).hexdigest()
    # Whether a function in memory has changed cannot be told, so its work is never used again.
    return ranks.gather(uuid.uuid4().hex)[0] if decoder.family.is_own else ""
