"""A model behind an OpenAI-compatible server."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from multiprocessing.pool import ThreadPool

from pydantic import JsonValue

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.specs import files_in, format_number, parse_spec
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.providers.base import Provider, Request, SaveSamples, provider
from sparsetext.studies.providers.client import Fingerprint, Server, Unavailable, same_model
from sparsetext.studies.providers.dialects import sampling_for
from sparsetext.studies.providers.local import DecodedSystem
from sparsetext.studies.result import SettingResult
from sparsetext.studies.samples import Sample, Setting

_MOST_REQUESTS = 1024  # under way at once, each with a thread


class ServedSystem(DecodedSystem):
    url: str
    model: str | None = None
    key_variable: str | None = None  # the environment variable that holds the server's key
    fields: dict[str, JsonValue] = {}  # more for each request


@provider(ServedSystem, key="url")
class ServedProvider(Provider[ServedSystem]):
    """What it learns of the server is cached too, so a study's stored texts outlive their server."""

    def __init__(self, study: Study, system: ServedSystem) -> None:
        if not system.model:
            raise InputError("A `url` needs a `model`, the name by which its server knows it.")
        if study.config.texts_at_once > _MOST_REQUESTS:
            raise InputError(f"A server gets `batch-size` requests at once, so it can be at most {_MOST_REQUESTS:,}.")
        self.study = study
        self.server = Server(system.url, system.model, system.key_variable)
        self.location = digest(self.server.url, system.model, system.key_variable)
        self.is_chat = False
        self._outage: Unavailable | None = None

    def check(self, prompts: Sequence[Prompt]) -> None:
        self.is_chat = prompts[0].is_chat
        for prompt in prompts:
            if prompt.template_options:
                raise InputError(
                    f"A server is not sent the {min(prompt.template_options)!r} of the prompt {prompt.id!r}."
                )

    def settings(self, name: str, system: ServedSystem) -> list[Setting]:
        specs: list[str | None] = []
        for typed in system.decoder:
            if typed is not None and (not isinstance(typed, str) or files_in(typed)):
                raise InputError("A server cannot run a sampler of your own. Give a spec such as min-p:0.1.")
            if not system.temperature:
                specs.append(typed)
                continue
            rule = typed or str(self._describe(name, None, system).rule)
            crossed = system.crossed(parse_spec(rule))
            specs += [f"{rule}@{format_number(each.temperature)}" if each.temperature else rule for each in crossed]
        described = [self._describe(name, spec, system) for spec in specs]
        weights = [self.server.url, self.server.model, self.revision]
        return [Setting(info, [*weights, info.sent], self.location) for info in described]

    def _describe(self, name: str, typed: str | None, system: ServedSystem) -> SettingResult:
        server = self.server
        cache = self.study.cache
        key = digest("sampling", server.url, server.model, typed, self.is_chat, *filter(None, [system.fields]))
        if not self._outage:
            try:
                spec, sent = sampling_for(server, typed, self.is_chat, system.fields)
                cache.put({key: {"decoder": spec, "server": server.kind, "sent": sent}})
            except Unavailable as error:
                self._outage = error
        if self._outage and key not in cache.values:
            raise self._outage
        stored = cache.values[key]
        info = SettingResult.of_decoder(name, stored["decoder"], server.model)
        return info.model_copy(update={"url": server.url, "server": stored["server"], "sent": stored["sent"]})

    @property
    def _weights_key(self) -> str:
        return digest("weights", self.server.url, self.server.model, self.is_chat)

    @cached_property
    def revision(self) -> int:
        """The number of these weights, among all that have answered under this name."""
        known, last = self.study.cache.values.get(self._weights_key, ([], 0))
        now = None
        try:
            now = None if self._outage else self.server.fingerprint(self.is_chat)
        except Unavailable as error:
            self._outage = error
        if now is None:
            logger.warning("%s Going on with the texts that it wrote before.", self._outage)
            return last
        matches = (number for number, each in enumerate(known) if each and same_model(Fingerprint(**each), now))
        revision = next(matches, len(known))
        if revision == len(known):
            known = [*known, now.model_dump()]
        if revision != last:
            logger.warning("%s has other weights now, so its earlier texts are not used.", self.server.model)
        self.study.cache.put({self._weights_key: (known, revision)})
        return revision

    def write(self, requests: Sequence[Request], save: SaveSamples) -> None:
        """A batch's worth is under way at all times. After an outage those finish, and no more are sent."""
        if self._outage:
            raise self._outage
        errors = []
        stopped = threading.Event()

        def ask(request: Request) -> dict[Request, Sample]:
            try:
                return {} if stopped.is_set() else {request: self._sample(request)}
            except InputError as error:
                stopped.set()
                errors.append(f"{request.setting.name}, prompt {request.prompt.id!r}: {error}")
                return {}

        # Its threads are daemons, so an interrupt does not wait for a slow server.
        with ThreadPool(min(self.study.config.texts_at_once, len(requests))) as pool:
            try:
                for answered in pool.imap_unordered(ask, requests):
                    save(answered)
            finally:
                stopped.set()
        if errors:
            raise InputError(f"{errors[0]} The texts so far are kept: run the study again to go on.")
        with suppress(Unavailable):
            self._check_same_weights()

    def _sample(self, request: Request) -> Sample:
        """Its seed follows from the prompt's id and the study's seed alone, as a local model's does."""
        seed = int(digest(str(request.prompt.id), request.seed)[:8], 16) >> 1
        fields = request.setting.info.sent or {}
        reply = self.server.complete(
            request.prompt.shown, fields, max_tokens=request.max_new_tokens, seed=seed, stop=request.stops
        )
        return Sample(reply.text, reply.ended, failure=reply.failure)

    def _check_same_weights(self) -> None:
        """A server may restart with another model between two requests. Nothing tells which texts were whose."""
        known, _ = self.study.cache.values[self._weights_key]
        if not same_model(Fingerprint(**known[self.revision]), self.server.fingerprint(self.is_chat)):
            known[self.revision] = None
            self.study.cache.put({self._weights_key: (known, len(known))})
            raise InputError(f"The weights of {self.server.model} changed while it wrote. Run the study again.")
