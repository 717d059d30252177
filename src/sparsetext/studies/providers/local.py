"""A model in this process."""

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, InstanceOf

from sparsetext.answers import stop_place
from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.settings import AsGiven
from sparsetext.common.terminal import logger
from sparsetext.data.text import spell
from sparsetext.decoding import from_file
from sparsetext.decoding.custom import as_spec, with_distinct_names
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import DecoderLike, Spec
from sparsetext.generation.search import Search
from sparsetext.generation.streaming import TextStream
from sparsetext.generation.text_sampler import TextGeneration, TextSampler, write_together
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.config import System, as_list
from sparsetext.studies.context import Study
from sparsetext.studies.metrics.cost import sample_time
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.providers.base import Provider, Request, SaveSamples, provider
from sparsetext.studies.result import SettingResult, ShownToken
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.scorers.tokens import score_next_tokens
from sparsetext.studies.views import SHOWN_SAMPLES

_ALTERNATIVES = 5  # shown for each token of `evaluate`'s first samples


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

    def write(self, requests: Sequence[Request], save: SaveSamples) -> None:
        self.study.switch_to(self.model)
        shards = defaultdict(list)
        for request in requests:
            shards[request.shard].append(request)
        for shard in shards.values():
            self._write_shard(shard, save)

    def _write_shard(self, requests: Sequence[Request], save: SaveSamples) -> None:
        """The model reads each prompt once, for all settings and seeds."""
        prompts = {request.prompt.digest: request.prompt for request in requests}
        tokens = {key: self.model.tokens(prompt) for key, prompt in prompts.items()}
        runs: dict[Setting, tuple[TextSampler, list[TextGeneration]]] = {}
        asked: dict[TextGeneration, Request] = {}
        for request in requests:
            if request.setting not in runs:
                runs[request.setting] = self._sampler(request), []
            sampler, generations = runs[request.setting]
            generations.append(self._start(sampler, request, tokens[request.prompt.digest]))
            asked[generations[-1]] = request

        def save_batch(batch: list[TextGeneration]) -> None:
            save({asked[generation]: self._sample(asked[generation].prompt, generation) for generation in batch})

        write_together(list(runs.values()), lambda _: None, on_batch=save_batch)

    def _sampler(self, request: Request) -> TextSampler:
        setting = request.setting
        assert setting.decoder
        return TextSampler(
            self.model.source,
            setting.decoder,
            request.max_new_tokens,
            request.stops if setting.is_search else (),  # a search must know them to rank its beams
            setting.search,
            self.study.config.batch_size,
            alternatives=_ALTERNATIVES if request.prompt.tokens else 0,
            is_timed=self.study.config.kind == "study",
        )

    def _start(self, sampler: TextSampler, request: Request, tokens: list[int]) -> TextGeneration:
        prompt = request.prompt
        is_reply = prompt.tokens.is_reply if prompt.tokens else prompt.is_chat
        generation = sampler.start(tokens, _random_numbers(request), is_reply)
        stream = generation.stream
        if prompt.is_chat and self.model.source.tokenizer.decode(tokens[-8:]).rstrip().endswith("<think>"):
            stream.text = "<think>"  # or reasoning that is cut off has no mark at all

        def after_token(_new_text: str) -> None:
            request.on_token()
            stream.stopped |= stop_place(stream.text, request.stops, prompt.is_chat) is not None

        generation.on_text = after_token
        return generation

    def _sample(self, prompt: Prompt, generation: TextGeneration) -> Sample:
        stream = generation.stream
        sample = Sample(stream.text, generation.ended or stream.stopped, log_probs=generation.log_probs)
        sample.decoder_time = sample_time(generation.step_times)
        if prompt.tokens:
            sample.token_ids = generation.content
            sample.shown_tokens = self._shown_tokens(generation) if int(prompt.id) < SHOWN_SAMPLES else ()
        return sample

    def _shown_tokens(self, generation: TextGeneration) -> list[ShownToken]:
        tokenizer = self.model.source.tokenizer
        stream = TextStream(tokenizer, generation.prompt)
        shown = []
        for place in range(len(generation.content)):
            before = generation.prompt + generation.tokens[:place]
            others = [(spell(tokenizer, [token], before), round(p, 5)) for token, p in generation.alternatives[place]]
            text = stream.new_text(generation.tokens[: place + 1], final=place + 1 == len(generation.content))
            shown.append(ShownToken(text=text, support=generation.support[place], alternatives=others))
        return shown

    def finish(self, settings: Sequence[Setting]) -> None:
        """Next tokens are scored while the model is still in memory."""
        self.study.switch_to(self.model)
        score_next_tokens(self.study, self.model, settings)


def _code_version(decoder: Decoder) -> str:
    """Whether a function in memory has changed cannot be told, so its work is never used again."""
    families = [step.family for step in decoder.steps if step.family.is_custom]
    return "+".join(family.version or ranks.gather(uuid.uuid4().hex)[0] for family in families)


def _random_numbers(request: Request) -> np.random.Generator:
    """They follow from the prompt's id and the seed alone, and are the same for all settings."""
    if request.prompt.tokens:  # those that `generate` gives a prompt in that place
        return np.random.default_rng(np.random.SeedSequence(request.seed, spawn_key=[int(request.prompt.id)]))
    number = int.from_bytes(hashlib.sha256(str(request.prompt.id).encode()).digest()[:8])
    return np.random.default_rng([request.seed, number])
