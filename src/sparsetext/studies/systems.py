"""The rows of a study. Finding them checks all that can be checked without loading a model's weights."""

import hashlib
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.store import Store
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Case
from sparsetext.data.given_texts import read_given_texts
from sparsetext.decoding import from_file
from sparsetext.decoding.custom import as_family, with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list
from sparsetext.decoding.families import Spec
from sparsetext.decoding.specs import format_number, parse_spec
from sparsetext.evaluation.rows import Job, Row
from sparsetext.evaluation.served_writer import ServedWriter
from sparsetext.evaluation.server import Server
from sparsetext.evaluation.writing import ModelWriter
from sparsetext.generation.search import Search
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.plan import ModelSettings, Plan, System


class Model(ModelWriter):
    """One is in memory at a time, so it scores the references before it leaves."""

    def __init__(self, name: str, source: LanguageModel, dtype: str | None) -> None:
        super().__init__(source, source.revision() + (f" in {dtype}" if dtype else ""))
        self.name = name  # as the study's file has it

    def write(self, job: Job, rows: Sequence[Row]) -> None:
        super().write(job, rows)
        if job.true:
            self.score_references(job, rows)
        self.source.unload()


class Models(dict[str, Model]):
    """By where they lie, so that systems share one."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self.store = plan, store
        self._served: dict[tuple[str, str, str | None], ServedWriter] = {}

    def served(self, settings: ModelSettings) -> ServedWriter:
        server = Server(str(settings.url), str(settings.model), settings.key_variable)
        return self._served.setdefault((server.url, server.model, settings.key_variable), ServedWriter(server))

    def open(self, name: str) -> Model:
        source = LanguageModel(self._plan.located(name), self._plan.device, self._plan.dtype)
        place = str(source.folder or source.name)
        if place not in self:
            self[place] = Model(name, source, self._plan.dtype)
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


def about(system: str, spec: str | None = None) -> dict[str, Any]:
    rule, temperature = _parted(spec) if spec else (None, None)
    family = rule and re.sub(r":[\d.e+-]+$|:inf$", "", rule)
    temperature = None if family in (None, "greedy") else temperature or 1.0
    return {"system": system, "decoder": spec, "family": family, "rule": rule, "temperature": temperature}


def _rows_of(name: str, system: System, plan: Plan, models: Models, cases: Sequence[Case]) -> list[Row]:
    if system.model is None:
        path, encoding = plan.path(str(system.texts)), system.encoding or "utf-8"
        return [Row(name, about=about(name), texts=read_given_texts(path, cases, encoding, len(cases) == plan.prompts))]
    given = as_list(system.decoder) if isinstance(system.decoder, list | tuple) else [system.decoder]
    if not given or not all(each is None or isinstance(each, str | Spec) or callable(each) for each in given):
        raise InputError(
            "`decoder` must be a spec such as min-p:0.1, with no space after the colon, or a list of them."
        )
    rows = (_served_rows if system.url is not None else _local_rows)(name, given, system, plan, models, cases)
    for row in rows if len(rows) > 1 else ():
        spec = row.about["decoder"]
        row.name = spec if row.about["family"] == name else f"{name}, {spec}"
    return rows


def _local_rows(
    name: str, given: Sequence[Any], system: System, plan: Plan, models: Models, _: Sequence[Case]
) -> list[Row]:
    model = models.open(str(system.model))
    loaded = with_distinct_names([from_file.decoder(d, plan.home) if isinstance(d, str) else d for d in given])
    search = Search.load(model.source, system.beams, system.discriminators and plan.path(system.discriminators))
    rows = []
    for typed, each in zip(given, loaded, strict=True):
        crossed = _crossed(_spec(each, model), system.temperature) if system.temperature else [each]
        for decoder in map(model.source.decoder, crossed):
            search.check(decoder)
            described = about(name, decoder.spec) | {"family": decoder.family.name, "model": model.name}
            rows.append(Row(name, model, decoder, search, _code(typed, decoder, plan), described))
    return rows


def _served_rows(
    name: str, given: Sequence[Any], system: System, _: Plan, models: Models, cases: Sequence[Case]
) -> list[Row]:
    if not all(each is None or (isinstance(each, str) and not from_file.FROM_FILE.fullmatch(each)) for each in given):
        raise InputError("A server cannot run a sampler of your own. Give a spec such as min-p:0.1, or a local model.")
    writer, specs = models.served(system), list[str | None]()
    for typed in given:
        if not system.temperature:
            specs.append(typed)
            continue
        rule = typed or _parted(writer.about(None, cases, models.store)["decoder"])[0]
        crossed = _crossed(parse_spec(rule), system.temperature)
        specs += [f"{rule}@{format_number(each.temperature)}" if each.temperature else rule for each in crossed]
    found = [writer.about(spec, cases, models.store) for spec in specs]
    return [Row(name, writer, about=about(name, each["decoder"]) | each) for each in found]


def _spec(given: Any, model: Model) -> Spec:
    if given is None:
        own = model.source.decoder(None)
        return Spec(own.family, own.value if own.family.values else None)
    return parse_spec(given) if isinstance(given, str) else given if isinstance(given, Spec) else as_family(given)()


def _crossed(spec: Spec, temperatures: Sequence[float]) -> list[Spec]:
    """No temperature changes what greedy writes, so it stays one row."""
    if spec.temperature is not None:
        raise InputError(f"Its {spec.family.name} has a temperature after @, and it has `temperature` too. Keep one.")
    return [spec] if spec.family.name == "greedy" else [spec._replace(temperature=each) for each in temperatures]


def _parted(spec: str) -> tuple[str, float | None]:
    """A resolved spec's rule and temperature. The path of a user's sampler may hold an @ too."""
    found = re.fullmatch(r"(.*)@(\d[\d.e+-]*)", spec)
    return (found[1], float(found[2])) if found else (spec, None)


def _code(typed: Any, decoder: Decoder, plan: Plan) -> str:
    if isinstance(typed, str) and (match := from_file.FROM_FILE.fullmatch(typed)):
        return hashlib.sha256(plan.path(match["path"]).read_bytes()).hexdigest()
    # Whether a function in memory has changed cannot be told, so its work is never used again.
    return ranks.gather(uuid.uuid4().hex)[0] if decoder.family.is_custom else ""
