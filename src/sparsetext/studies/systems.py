"""The rows of a study. Finding them checks all that can be checked without loading a model's weights."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Sequence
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
from sparsetext.evaluation.rows import Job, Row
from sparsetext.evaluation.writing import ModelWriter
from sparsetext.generation.searching import Search
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.plan import Plan, System


class Model(ModelWriter):
    """One is in memory at a time, so it scores the references before it leaves."""

    def __init__(self, name: str, source: LanguageModel) -> None:
        super().__init__(source, source.revision())
        self.name = name  # as the study's file has it

    def write(self, job: Job, rows: Sequence[Row]) -> None:
        super().write(job, rows)
        if job.true:
            self.score_references(job, rows)
        self.source.unload()


class Models(dict[str, Model]):
    """By where they lie, so that systems share one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, name: str) -> Model:
        source = LanguageModel(self._plan.located(name), self._plan.device)
        place = str(source.folder or source.name)
        if place not in self:
            self[place] = Model(name, source)
        return self[place]


def find_rows(plan: Plan, models: Models, cases: Sequence[Case]) -> list[Row]:
    rows = []
    for name, system in plan.systems.items():
        try:
            rows += _rows_of(name, system, plan, models, cases)
        except InputError as error:
            raise InputError(f"System {name!r}: {error}") from error
    for model in models.values():
        longest, context = [len(model.prompt(case)) + plan.max_new_tokens for case in cases], model.source.context
        if cramped := context and sum(length > context for length in longest):
            logger.warning("The context of %s may cut the samples of %d prompts short.", model.name, cramped)
    for name, count in Counter(row.name for row in rows).items():
        if count > 1:
            raise InputError(f"Two rows would be called {name!r}. Drop one, or rename its system.")
    return rows


def find_baseline(plan: Plan, rows: Sequence[Row]) -> Row:
    wanted = plan.baseline or "baseline"
    found = [row for row in rows if row.name == wanted] or [row for row in rows if row.about["system"] == wanted]
    if plan.baseline and len(found) != 1:
        raise InputError(f"`baseline` must name one row: {', '.join(repr(row.name) for row in found or rows)}.")
    return (found or rows)[0]


def about(system: str, decoder: Decoder | None = None) -> dict[str, Any]:
    return {"system": system, "decoder": decoder and decoder.spec, "family": decoder and decoder.family.name}


def _rows_of(name: str, system: System, plan: Plan, models: Models, cases: Sequence[Case]) -> list[Row]:
    if system.model is None:
        path, encoding = plan.path(str(system.texts)), system.encoding or "utf-8"
        return [Row(name, about=about(name), texts=read_given_texts(path, cases, encoding, len(cases) == plan.prompts))]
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
        Row(row, model, decoder, search, _code(typed, decoder, plan), about(name, decoder) | {"model": model.name})
        for typed, decoder, row in zip(given, decoders, names, strict=True)
    ]


def _code(typed: Any, decoder: Decoder, plan: Plan) -> str:
    if isinstance(typed, str) and (match := from_file.FROM_FILE.fullmatch(typed)):
        return hashlib.sha256(plan.path(match["path"]).read_bytes()).hexdigest()
    # Whether a function in memory has changed cannot be told, so its work is never used again.
    return ranks.gather(uuid.uuid4().hex)[0] if decoder.family.is_own else ""
