"""A model behind a server as the writer of some rows."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.cache import Store, digest
from sparsetext.common.terminal import logger, progress
from sparsetext.data.cases import Case
from sparsetext.evaluation.rows import Job, Row, content_hash
from sparsetext.studies.providers.client import Server, Unavailable
from sparsetext.studies.providers.dialects import sampling_for
from sparsetext.metrics.texts import Text


class _Request(NamedTuple):
    key: str  # its reply is stored under this until its piece is whole
    piece: str
    row: Row
    case: Case
    seed: int


class ServedWriter:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._down: Unavailable | None = None

    def about(self, typed: str | None, cases: Sequence[Case], store: Store) -> dict[str, Any]:
        """What a row with this decoder is sent. Texts that are stored already need no server."""
        for case in cases:
            if not isinstance(case.prompt, str) and case.prompt.options:
                raise InputError(f"A server is not sent the {min(case.prompt.options)!r} of the prompt {case.id!r}.")
        server, is_chat = self.server, cases[0].is_chat
        key = digest("sampling", server.url, server.model, typed, is_chat)
        if not self._down:
            try:
                spec, sent = sampling_for(server, typed, is_chat, {})
                about = {"decoder": spec, "model": server.model, "url": server.url, "server": server.kind, "sent": sent}
                if ranks.rank() == 0:
                    store.put(key, about)
                return about
            except Unavailable as error:
                self._down = error
                if store.get(key):
                    logger.warning("%s Going on with the texts that it wrote before.", error)
        if not (stored := store.get(key)):
            raise self._down
        return dict(stored)

    def write(self, job: Job, rows: Sequence[Row]) -> None:
        parts = [[job.cases[at] for at in part] for part in job.parts]
        settings = self.server.url, self.server.model, job.seeds.stop, job.max_new_tokens, job.stops
        keys = {
            (number, row): digest("served", settings, row.about["sent"], data)
            for number, data in enumerate(map(content_hash, parts))
            for row in rows
        }
        pieces = {
            (key := keys[number, row]): [
                [_Request(digest(key, at, seed), key, row, case, seed) for seed in job.seeds_drawn(row)]
                for at, case in enumerate(parts[number])
            ]
            for number, row in job.store.missing(keys)
        }
        with ranks.on_the_first(self._filled(job, pieces)):
            job.store.share()
        for (_, row), key in keys.items():
            row.texts += [[Text(text, end, True) for text, end in job.all_seeds(own)] for own in job.store.get(key)]

    @contextmanager
    def _filled(self, job: Job, pieces: dict[str, list[list[_Request]]]) -> Iterator[None]:
        """Each reply is stored as it comes, so a failure or a kill loses none."""
        if pieces and self._down:
            raise self._down
        store = job.store
        requests = [r for piece in pieces.values() for own in piece for r in own if store.get(r.key) is None]
        waiting = Counter(request.piece for request in requests)

        def join(key: str) -> None:
            store.put(key, [[store.get(request.key) for request in own] for own in pieces[key]])
            for own in pieces[key]:
                for request in own:
                    store.drop(request.key)

        for key in pieces.keys() - waiting.keys():
            join(key)
        with progress(f"Asking {self.server.model}", len(requests)) as advance:
            for request, sample in self._answers(job, requests):
                store.put(request.key, sample)
                waiting[request.piece] -= 1
                if not waiting[request.piece]:
                    join(request.piece)
                advance()
        yield

    def _answers(self, job: Job, requests: list[_Request]) -> Iterator[tuple[_Request, list[Any]]]:
        """A batch's worth is under way at all times. After a failure those finish, and no more are sent."""
        failures, stopped = list[str](), threading.Event()

        def ask(request: _Request) -> tuple[_Request, list[Any]] | None:
            try:
                return None if stopped.is_set() else (request, self._sample(job, request))
            except InputError as error:
                stopped.set()
                failures.append(f"{request.row.name}, prompt {request.case.id!r}: {error}")
                return None

        # Its threads are daemons, so an interrupt does not wait for a slow server.
        with ThreadPool(max(min(job.batch_size, len(requests)), 1)) as pool:
            try:
                yield from filter(None, pool.imap_unordered(ask, requests))
            finally:
                stopped.set()
        if failures:
            raise InputError(f"{failures[0]} The texts so far are kept: run the study again to go on.")

    def _sample(self, job: Job, request: _Request) -> list[Any]:
        """Its seed follows from the prompt's id and the study's seed alone, as a local model's does."""
        case, seed = request.case, int(digest(str(request.case.id), request.seed)[:8], 16) >> 1
        text, ended, failure = self.server.complete(
            case.shown_prompt, request.row.about["sent"], max_tokens=job.max_new_tokens, seed=seed, stop=job.stops
        )
        if failure:
            raise InputError(failure)
        return [text.strip() if case.is_chat else text, ended]
