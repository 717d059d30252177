"""A model in this process."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, InstanceOf

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.settings import AsGiven
from sparsetext.common.terminal import logger
from sparsetext.decoding import from_file
from sparsetext.decoding.custom import as_spec, with_distinct_names
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import DecoderLike, Spec
from sparsetext.generation.batches import grouped
from sparsetext.generation.memory import GIGABYTE, Budget
from sparsetext.generation.search import BeamSearch, Search
from sparsetext.generation.tree import Tree
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.config import System, as_list
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.providers.base import Provider, Request, SaveSamples, provider
from sparsetext.studies.providers.generations import Generations
from sparsetext.studies.result import SettingResult
from sparsetext.studies.samples import Setting
from sparsetext.studies.scorers.tokens import score_next_tokens

_BATCH_ON_A_CPU = 32  # more rows make a step no faster for each
_BATCH_ON_A_GPU = 256


def _decoders(given: object) -> list[object]:
    decoders = as_list(given)
    if not decoders or not all(each is None or isinstance(each, str | Spec) or callable(each) for each in decoders):
        raise InputError(
            "`decoder` must be a spec such as min-p:0.1, with no space after the colon, or a list of them."
        )
    return decoders


def _temperatures(given: object) -> list[float]:
    try:
        temperatures = [float(str(each)) for each in as_list(given)]
    except ValueError:
        temperatures = []
    if not temperatures or not all(1e-6 <= each <= 1e6 for each in temperatures):
        raise InputError("`temperature` must be a number above 0, or a list such as [0.7, 1.5]. For 0, use greedy.")
    if len(set(temperatures)) < len(temperatures):
        raise InputError("`temperature` has a value twice. Remove one.")
    return temperatures


class DecodedSystem(System):
    decoder: Annotated[list[AsGiven[DecoderLike | None]], BeforeValidator(_decoders)] = [None]
    temperature: Annotated[list[float] | None, BeforeValidator(_temperatures)] = None

    def crossed(self, spec: Spec) -> list[Spec]:
        """With each temperature. None changes what greedy writes, so that stays one setting."""
        if spec.has_temperature:
            place = "as a step" if spec.temperature is None else "after @"
            raise InputError(f"Its {spec.family.name} has a temperature {place}, and it has `temperature`. Keep one.")
        if spec.family.name == "greedy":
            return [spec]
        return [spec._replace(temperature=temperature) for temperature in self.temperature or ()]


class LocalSystem(DecodedSystem):
    model: str | InstanceOf[LanguageModel]
    beams: int | None = None
    discriminators: str | None = None


@provider(LocalSystem, key="model")
class LocalProvider(Provider[LocalSystem]):
    uses_all_ranks = True

    def __init__(self, study: Study, system: LocalSystem) -> None:
        self.study = study
        self.model = study.open_model(system.model)
        self.location = f"{self.model.name} at {self.model.revision}"

    def settings(self, name: str, system: LocalSystem) -> list[Setting]:
        config = self.study.config
        source = self.model.source
        loaded = [from_file.decoder(each, config.home) if isinstance(each, str) else each for each in system.decoder]
        search = Search.load(source, system.beams, system.discriminators and config.path(system.discriminators))
        settings = []
        for given in with_distinct_names(loaded):
            for each in system.crossed(self._spec(given)) if system.temperature else [given]:
                decoder = source.decoder(each)
                search.check(decoder)
                settings.append(self.setting(name, decoder, search, _code_version(decoder)))
        return settings

    def setting(self, system: str, decoder: Decoder, search: Search | None = None, code: str = "") -> Setting:
        info = SettingResult.of_decoder(system, decoder.spec, self.model.name)
        info.family = decoder.family.name
        searching = [search.beams, search.guide and search.guide.revision] if search and search.beams else []
        identity = [self.model.revision, decoder.spec, code, *searching]
        return Setting(
            info, identity, (self.location, *searching), replace(decoder, tokenizer=self.model.source.tokenizer), search
        )

    def _spec(self, given: DecoderLike | None) -> Spec:
        if given is None:
            default = self.model.source.decoder(None)
            return Spec(default.family, default.value if default.family.values else None)
        return as_spec(given)

    def check(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            self.model.tokens(prompt)
        has_template = self.model.source.tokenizer.chat_template
        if has_template and prompts and not prompts[0].is_chat and not prompts[0].tokens:
            logger.warning(
                "%s is run as a base model, on plain text. It has a chat template, which `chat: true` would apply.",
                self.model.name,
            )

    def score_tokens(self, settings: Sequence[Setting]) -> None:
        self.study.switch_to(self.model)
        score_next_tokens(self.study, self.model, settings)

    def write(self, requests: Sequence[Request], save: SaveSamples) -> None:
        self.study.switch_to(self.model)
        config = self.study.config
        model = self.model.source.model
        budget = Budget.measured(model, config.memory and config.memory * GIGABYTE)
        on_cpu = self.model.source.device.type == "cpu"
        batch_size = config.batch_size or (_BATCH_ON_A_CPU if on_cpu else _BATCH_ON_A_GPU)
        for shard in grouped(requests, lambda request: request.shard).values():
            with Generations(config, self.model, shard, save) as generations:
                samplers = generations.samplers
                drawn = {each: sampler for each, sampler in samplers.items() if not isinstance(sampler, BeamSearch)}
                Tree(model, drawn, generations.finish, batch_size, budget).grow(after_batch=generations.save)
                for sampler, its_generations in grouped(samplers, samplers.__getitem__).items():
                    if isinstance(sampler, BeamSearch):
                        sampler.run(model, its_generations, generations.finish)


def _code_version(decoder: Decoder) -> str:
    """Whether a function in memory has changed cannot be told, so its work is never used again."""
    families = [step.family for step in decoder.steps if step.family.is_custom]
    return "+".join(family.version or ranks.gather(uuid.uuid4().hex)[0] for family in families)
