"""Jobs in one running batch. `transformers` schedules them and keeps their cache, and we make every draw."""

import copy
import itertools
import threading
import time
from collections import defaultdict
from typing import Any

from torch import Tensor
from transformers import ContinuousBatchingConfig

from sparsetext.common.internals.continuous_batching import Manager
from sparsetext.generation.sampler import Generation
from sparsetext.models.head import for_reading
from sparsetext.models.kinds import core_model
from sparsetext.serving.jobs import Engine, Job

_PAGE = 16  # small, so that requests share even a short system prompt
_CACHED_TOKENS_PER_ROW = 1024
_TOKENS_PER_STEP = 256  # long prompts are read in parts, so that running replies go on
_SECONDS_BETWEEN_LOOKS = 0.1


class Batching(Engine):
    def __init__(self, model: Any, batch_size: int, context: int) -> None:
        super().__init__(model)
        # The manager may change its model's attention. So it gets a copy with the same weights, and plain passes go on.
        core = core_model(model)
        self._batched_model = copy.deepcopy(core, {id(t): t for t in (*core.parameters(), *core.buffers())})
        self._batch_size, self._context = batch_size, context
        self._live: dict[str, tuple[Job, Generation]] = {}
        self._numbers, self._lock = itertools.count(), threading.RLock()
        self._closed = self._cache_holds_nan = False
        self._manager = self._new_manager()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def submit(self, job: Job) -> None:
        if not self._manager.takes_requests() or (self._cache_holds_nan and not self._live):
            self._manager.stop(hard_stop=True)
            with self._lock:
                self._fail_all()
                self._manager, self._cache_holds_nan = self._new_manager(), False
        with self._lock:
            for draft in job.drafts:
                name = str(next(self._numbers))
                self._live[name] = job, draft
                self._manager.add_request(draft.prompt, name, job.sampler.max_new_tokens)

    def drop(self, job: Job) -> None:
        super().drop(job)
        with self._lock:
            for name in [name for name, (owner, _) in self._live.items() if owner is job]:
                self._end(name)

    def close(self) -> None:
        self._closed = True
        self._watcher.join()
        self._manager.stop(hard_stop=True)
        super().close()

    def _new_manager(self) -> Manager:
        cached = max(self._context + _PAGE, self._batch_size * min(self._context, _CACHED_TOKENS_PER_ROW))
        sizes = ContinuousBatchingConfig(
            page_size=_PAGE,
            num_blocks=cached // _PAGE + self._batch_size,  # left to itself, it takes most of the machine's memory
            max_requests_per_batch=self._batch_size,
            max_batch_tokens=max(_TOKENS_PER_STEP, self._batch_size),
            use_cuda_graph=False,  # a draw runs Python, and needs the one before it
            use_async_batching=False,
            auto_switch_to_flash=False,  # it may fetch a kernel from the hub
        )
        return Manager(self._batched_model, sizes, self._choose, for_reading)

    def _choose(self, names: list[str], logits: Tensor) -> list[int]:
        """Rows that share a built-in decoder are drawn together. A user's sampler may fail, so it sees one job."""
        tokens, alike = [0] * len(names), defaultdict(list)
        for row, (name, is_finite) in enumerate(zip(names, logits.amax(-1).isfinite().tolist(), strict=False)):
            if not (entry := self._live.get(name)):
                self._end(name)  # its cancellation may have come before the request itself
            elif not is_finite:
                # One request's NaN passes through the attention mask to all. Alone, each shows whose it was.
                self._cache_holds_nan = True
                self._end(name)
                self.finish_alone(*entry)
            else:
                sampler = entry[0].sampler
                owner = entry[0] if sampler.decoder.family.is_custom else None
                alike[sampler.decoder, sampler.alternatives, frozenset(sampler.end_tokens), owner].append((row, *entry))
        for group in alike.values():
            rows, jobs, drafts = map(list, zip(*group, strict=True))
            try:
                jobs[0].sampler.draw(logits[rows], drafts)
            except Exception as error:  # it would stop the whole batch
                for row in rows:
                    self._end(names[row], error)
                continue
            for row, job, draft in group:
                tokens[row] = draft.tokens[-1]
                try:
                    if job.sampler.on_token(draft):
                        self._end(names[row])
                except Exception as error:
                    self._end(names[row], error)
        return tokens

    def _end(self, name: str, error: Exception | None = None) -> None:
        with self._lock:
            entry = self._live.pop(name, None)
        self._manager.cancel_request(name)
        self._manager.admit_again()
        if entry and error:
            entry[0].on_failure(error)

    def _fail_all(self) -> None:
        for name in list(self._live):
            self._end(name, self._manager.fatal_error())

    def _watch(self) -> None:
        """For failures, as tokens are handed over when they are drawn."""
        while not self._closed:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                while output := self._manager.get_result(timeout=0):
                    if output.error:
                        self._end(output.request_id, RuntimeError(output.error))
                if not self._manager.is_running():
                    self._fail_all()
                self._manager.admit_again(only_if_idle=True)
