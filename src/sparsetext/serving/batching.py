"""Orders in one running batch. `transformers` schedules them and keeps their cache, and we make every draw."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, GenerationConfig, LogitsProcessorList
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
    ContinuousBatchingLogitsProcessorList,
)

from sparsetext.generation.sampler import Draft
from sparsetext.models.head import for_reading
from sparsetext.models.kinds import core_model
from sparsetext.serving.orders import Order

_PAGE = 16  # small, so that requests share even a short system prompt
_CACHED_TOKENS_PER_ROW = 1024
_TOKENS_PER_STEP = 256  # long prompts are read in parts, so that running replies go on
_SECONDS_BETWEEN_LOOKS = 0.1


class _Choose(ContinuousBatchingLogitsProcessor):
    """Leaves each row only the token that `choose` drew for its request."""

    supported_kwargs: dict[str, type] = {}  # noqa: RUF012
    ignored_kwargs = ()

    def __init__(self, choose: Callable[[list[str], Tensor], list[int]]) -> None:
        self._choose, self._names = choose, list[str]()

    def fill_defaults(self, int32_tensor: Tensor) -> None:
        int32_tensor.zero_()

    def prepare_tensor_args(self, requests_with_new_token: list[Any]) -> Tensor:
        self._names = [request.state.request_id for request in requests_with_new_token]
        return torch.zeros(len(self._names), dtype=torch.int32)

    def __call__(self, scores: Tensor, tensor_arg: Tensor) -> Tensor:
        tokens = self._choose(self._names, scores)  # rows past the names are prompts that are still being read
        return scores.zero_().scatter_(1, torch.tensor(tokens, dtype=torch.int64, device=scores.device)[:, None], 1)


class _Manager(ContinuousBatchingManager):
    def __init__(self, model: Any, choose: _Choose, batch_size: int, context: int) -> None:
        cached = max(context + _PAGE, batch_size * min(context, _CACHED_TOKENS_PER_ROW))
        sizes = ContinuousBatchingConfig(
            page_size=_PAGE,
            num_blocks=cached // _PAGE + batch_size,  # left to itself, it takes most of the machine's memory
            max_requests_per_batch=batch_size,
            max_batch_tokens=max(_TOKENS_PER_STEP, batch_size),
            use_cuda_graph=False,  # a draw runs Python, and needs the one before it
            use_async_batching=False,
            auto_switch_to_flash=False,  # it may fetch a kernel from the hub
        )
        super().__init__(model, GenerationConfig(do_sample=False, eos_token_id=-1), sizes)
        self.logit_processor = ContinuousBatchingLogitsProcessorList(LogitsProcessorList([choose]))
        self.logit_processor.tensors_required = 1

    def start(self) -> None:
        with torch.inference_mode():  # its thread takes that over
            super().start()

    def _run_generation_loop(self, *arguments: Any, **options: Any) -> None:
        with for_reading(self.model):
            super()._run_generation_loop(*arguments, **options)

    def admit_again(self) -> None:
        """A full cache bars new requests until one finishes, and a cancelled one does not count as that."""
        if self.batch_processor:
            self.batch_processor.scheduler.block_new_requests = False


class Batching:
    def __init__(self, model: Any, batch_size: int, context: int) -> None:
        self._new_manager = lambda: _Manager(core_model(model), _Choose(self._choose), batch_size, context)
        self._live: dict[str, tuple[Order, Draft]] = {}
        self._numbers, self._lock, self._closed = itertools.count(), threading.RLock(), False
        self._manager = self._new_manager()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._manager.start()
        self._watcher.start()

    def submit(self, order: Order) -> None:
        with self._lock:
            if self._manager.background_thread_status.can_accept_new_requests() is not None:  # it says why not
                self._manager.stop()
                self._fail_all()
                self._manager = self._new_manager()
                self._manager.start()
            for draft in order.drafts:
                name = str(next(self._numbers))
                self._live[name] = order, draft
                self._manager.add_request(draft.prompt, name, order.sampler.max_new_tokens)

    def drop(self, order: Order) -> None:
        with self._lock:
            for name in [name for name, (owner, _) in self._live.items() if owner is order]:
                self._end(name)

    def close(self) -> None:
        self._closed = True
        self._watcher.join()
        self._manager.stop(hard_stop=True)

    def _choose(self, names: list[str], logits: Tensor) -> list[int]:
        """Rows that share a decoder are drawn together."""
        tokens, alike = [0] * len(names), defaultdict(list)
        for row, (name, top) in enumerate(zip(names, logits.amax(-1).isfinite().tolist(), strict=False)):
            if entry := self._live.get(name):
                sampler = entry[0].sampler
                kind = sampler.decoder, sampler.alternatives, frozenset(sampler.end_tokens), top
                alike[kind].append((row, *entry))
            else:
                self._end(name)  # its cancellation may have come before the request itself
        for group in alike.values():
            rows, orders, drafts = map(list, zip(*group, strict=True))
            try:
                orders[0].sampler.draw(logits[rows], drafts)
                for row, order, draft in group:
                    tokens[row] = draft.tokens[-1]
                    if order.sampler.on_token(draft):
                        self._end(names[row])
            except Exception as error:  # it would stop the whole batch
                for row in rows:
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
            self._end(name, self._manager.background_thread_status.fatal_error or RuntimeError("The batch stopped."))

    def _watch(self) -> None:
        """For failures, as tokens are handed over when they are drawn."""
        while not self._closed:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                manager = self._manager
                while output := manager.get_result(timeout=0):
                    if output.error:
                        self._end(output.request_id, RuntimeError(output.error))
                if not manager.is_running():
                    self._fail_all()
                elif (running := manager.batch_processor) and not running.scheduler.active_requests:
                    manager.admit_again()
