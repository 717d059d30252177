"""Having providers write samples. What is the same for every kind of system is here: the cache, seeds and stops."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from sparsetext.answers import stop_place
from sparsetext.common.cache import Cache, Save, digest
from sparsetext.common.errors import InputError, naming
from sparsetext.common.terminal import logger, progress
from sparsetext.studies.context import Study
from sparsetext.studies.providers.base import Provider, Request, open_provider
from sparsetext.studies.samples import Sample, Setting

_BATCHES_IN_A_SHARD = 8
_USUAL_SHARD = 256  # samples of each setting
# The fields that a provider fills.
_WRITTEN = "text", "ended", "failure", "log_probs", "token_ids", "shown_tokens", "decoder_time"


class Systems:
    """A study's systems, each with its provider."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.providers: dict[str, Provider[Any]] = {}
        self._provider_of: dict[Setting, Provider[Any]] = {}
        by_location: dict[str, Provider[Any]] = {}
        for name, system in study.config.systems.items():
            with self._naming(name):
                provider = open_provider(study, system)
            self.providers[name] = by_location.setdefault(provider.location, provider)

    def _naming(self, name: str) -> AbstractContextManager[None]:
        """Only a study's file has names for its systems."""
        return naming(f"System {name!r}") if self.study.config.kind == "study" else nullcontext()

    def answered_ids(self) -> dict[str, frozenset[str]]:
        answered = {provider.location: provider.answered_ids() for provider in self.providers.values()}
        return {location: frozenset(ids) for location, ids in answered.items() if ids is not None}

    def list_settings(self) -> list[Setting]:
        checked = set()
        for name, provider in self.providers.items():
            with self._naming(name):
                if provider not in checked:
                    provider.check(self.study.prompts)
                    checked.add(provider)
                settings = provider.settings(name, self.study.config.systems[name])
            for setting in settings:
                info = setting.info
                if len(settings) > 1 and info.name == name:
                    info.name = str(info.decoder) if info.family == name else f"{name}, {info.decoder}"
                self._provider_of[setting] = provider
        names = [setting.name for setting in self._provider_of if setting.competes]
        if len(set(names)) < len(names):
            raise InputError(f"Two settings would be called {max(names, key=names.count)!r}. Drop or rename one.")
        return list(self._provider_of)

    def write_samples(self) -> None:
        study = self.study
        unwritten = [setting for setting in self._provider_of if setting.competes and not setting.samples]
        requests = requests_for(study, unwritten)
        keys = {sample_key(study.cache, request) for request in requests}
        if missing := sum(key not in study.cache.values for key in keys):
            logger.info("Samples to write: %s, each of up to %s tokens.", f"{missing:,}", f"{study.config.cap:,}")
        for provider in dict.fromkeys(self.providers.values()):
            settings = [setting for setting, owner in self._provider_of.items() if owner is provider]
            provider.score_tokens(settings)  # first, as only running a decoder shows that it cannot be scored
            its_requests = [request for request in requests if self._provider_of[request.setting] is provider]
            _hand_out(write(study.cache, provider, its_requests), study.config.seeds)
            for setting in settings:
                for prompt, seeds in zip(study.prompts, setting.samples, strict=False):
                    for sample in seeds:
                        _end_at_stop(sample, study.stops, prompt.is_chat)


def requests_for(study: Study, settings: Sequence[Setting]) -> list[Request]:
    """By shard, then by setting. Each shard is fixed by its prompts' places, so that a resumed run rounds alike."""
    config = study.config
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    samples = _BATCHES_IN_A_SHARD * config.batch_size if config.batch_size else _USUAL_SHARD
    size = max(samples // config.seeds, 1)
    requests = []
    for shard, start in enumerate(range(0, len(study.prompts), size)):
        for setting in settings:
            is_greedy = setting.info.family == "greedy" and not setting.is_search  # so all seeds give one text
            for prompt in study.prompts[start : start + size]:
                drawn = seeds[:1] if is_greedy else seeds
                requests += [Request(setting, prompt, seed, config.cap, study.stops, shard) for seed in drawn]
    return requests


def sample_key(cache: Cache, request: Request) -> str:
    """A sample that ended by itself is the same under any higher cap, so raising the cap writes only the cut ones."""
    key = _first_key(request)
    while stored := cache.values.get(key):
        is_final = stored["ended"] and not request.setting.is_search  # a search may do better with more room
        if stored["cap"] == request.max_new_tokens or (is_final and stored["cap"] < request.max_new_tokens):
            break
        key += "+"  # the next attempt, under another cap
    return key


def _first_key(request: Request) -> str:
    return digest("sample", request.setting.identity, request.prompt.digest, request.seed, request.stops)


def cache_entry(request: Request, sample: Sample) -> dict[str, object]:
    drawn = {"cap": request.max_new_tokens, "is_coupled": request.is_coupled}
    return drawn | {name: getattr(sample, name) for name in _WRITTEN}


def write(cache: Cache, provider: Provider[Any], requests: Sequence[Request]) -> dict[Request, Sample]:
    def compute(missing: list[Request], save: Save[Request]) -> None:
        """Until a sample ends, it counts as the share of its cap that it has used."""
        shares: dict[Request, float] = defaultdict(float)

        def count_token(request: Request) -> None:
            shares[request] += 1 / request.max_new_tokens
            advance(1 / request.max_new_tokens)

        def save_samples(samples: Mapping[Request, Sample]) -> None:
            save({request: cache_entry(request, sample) for request, sample in samples.items()})
            advance(sum(1 - shares.pop(request, 0) for request in samples))

        for request in missing:
            request.on_token = partial(count_token, request)
            # If only the samples that a cap cut were drawn in a new way, short texts would have two chances.
            if first_attempt := cache.values.get(_first_key(request)):
                request.is_coupled = first_attempt.get("is_coupled", False)
        with progress("Writing", len(missing)) as advance:
            provider.write(missing, save_samples)

    def shard_of(request: Request) -> Hashable:
        """All settings of a prompt go to one rank, as they share the model's work."""
        return request.prompt.digest if provider.uses_all_ranks else None

    keys = {request: sample_key(cache, request) for request in requests}
    entries = cache.compute_missing(None, keys, compute, shard_of)
    return {request: Sample(**{name: entry.get(name) for name in _WRITTEN}) for request, entry in entries.items()}


def _hand_out(samples: Mapping[Request, Sample], seeds: int) -> None:
    for (setting, _), drawn in groupby(samples, key=lambda request: (request.setting, request.prompt.id)):
        written = [samples[request] for request in drawn]
        setting.samples.append(written + [replace(written[0]) for _ in range(seeds - len(written))])


def _end_at_stop(sample: Sample, stops: Sequence[str], is_reply: bool) -> None:
    place = stop_place(sample.text, stops, is_reply)
    if place is not None:
        sample.text = sample.text[:place]
        sample.ended = True
    if is_reply:
        sample.text = sample.text.strip()
