"""What runs the model: a continuous batch if that gives the right logits, or else one prompt at a time."""

import copy
import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, PreTrainedConfig, PreTrainedModel

from sparsetext.common.errors import first_line
from sparsetext.common.internals.continuous_batching import Manager
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import Family
from sparsetext.decoding.history import Context
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Rows
from sparsetext.generation.sample import Generation, new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.models.head import for_reading
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel

_PAGE = 16  # small, so that requests share even a short system prompt
_CACHED_TOKENS_PER_ROW = 1024
_TOKENS_PER_STEP = 256  # long prompts are read in parts, so that running replies go on
_SECONDS_BETWEEN_LOOKS = 0.1
_TRIAL_LENGTHS = (3, 11)
_TRIAL_STEPS = 3


@dataclass(eq=False)
class PromptGroup:
    """The samples of one prompt. The sampler's `on_token` says when one is over."""

    sampler: Sampler
    generations: list[Generation]
    on_failure: Callable[[Exception], None] = field(default=lambda error: None)
    is_dropped: bool = False


class Engine:
    """On our own decode loop, in one thread. Only the samples of one prompt share a batch."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._worker = ThreadPoolExecutor(1)

    def submit(self, group: PromptGroup) -> None:
        self.run_for(group, lambda: group.sampler.run(self._model, group.generations))

    def drop(self, group: PromptGroup) -> None:
        """One that has begun is ended by its `on_token`."""
        group.is_dropped = True

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def run_for(self, group: PromptGroup, work: Callable[[], object]) -> None:
        """Do some work in the engine's thread, unless the group is dropped first. An error fails the group."""

        def run() -> None:
            try:
                if not group.is_dropped:
                    work()
            except Exception as error:  # it would be lost in the future
                group.on_failure(error)

        self._worker.submit(run)

    def finish_alone(self, group: PromptGroup, generation: Generation) -> None:
        """Go on with a generation that has begun elsewhere."""
        self.run_for(group, lambda: group.sampler.run(self._model, [generation]))


class Batching(Engine):
    """All groups share one running batch. `transformers` schedules them and keeps their cache, and we draw."""

    def __init__(self, model: PreTrainedModel, batch_size: int, context: int) -> None:
        super().__init__(model)
        # The manager may change its model's attention. So it gets a copy with the same weights, and plain passes go on.
        core = core_model(model)
        self._batched_model = copy.deepcopy(core, {id(t): t for t in (*core.parameters(), *core.buffers())})
        self._batch_size = batch_size
        self._context = context
        self._live: dict[str, tuple[PromptGroup, Generation]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._closed = self._cache_holds_nan = False
        self._manager = self._new_manager()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def submit(self, group: PromptGroup) -> None:
        if not self._manager.takes_requests() or (self._cache_holds_nan and not self._live):
            self._manager.stop(hard_stop=True)
            with self._lock:
                self._fail_all()
                self._manager = self._new_manager()
                self._cache_holds_nan = False
        with self._lock:
            for generation in group.generations:
                name = str(next(self._numbers))
                self._live[name] = group, generation
                self._manager.add_request(generation.prompt, name, group.sampler.max_new_tokens)

    def drop(self, group: PromptGroup) -> None:
        super().drop(group)
        with self._lock:
            for name in [name for name, (owner, _) in self._live.items() if owner is group]:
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
        """Rows that share a built-in decoder are drawn together. A user's sampler may fail, so it sees one group."""
        tokens = [0] * len(names)
        alike = defaultdict(list)
        is_finite = logits.amax(-1).isfinite().tolist()
        for row, name in enumerate(names):
            if not (entry := self._live.get(name)):
                self._end(name)  # its cancellation may have come before the request itself
                continue
            group, generation = entry
            if is_finite[row]:
                sampler = group.sampler
                owner = group if sampler.decoder.family.is_custom else None
                alike[sampler.decoder, sampler.alternatives, frozenset(sampler.end_tokens), owner].append((row, *entry))
            else:
                # One request's NaN passes through the attention mask to all. Alone, each shows whose it was.
                self._cache_holds_nan = True
                self._end(name)
                self.finish_alone(group, generation)
        for members in alike.values():
            rows, groups, generations = map(list, zip(*members, strict=True))
            try:
                groups[0].sampler.draw(logits[rows], generations)
            except Exception as error:  # it would stop the whole batch
                for row in rows:
                    self._end(names[row], error)
                continue
            for row, group, generation in members:
                tokens[row] = generation.tokens[-1]
                try:
                    if group.sampler.on_token(generation):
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


def start_engine(source: LanguageModel, batch_size: int, context: int) -> Engine:
    plain = Engine(source.model)
    batching = None
    expected = _trial(plain, source.vocabulary, context)
    batching_log = logging.getLogger("ContinuousBatchingLogger")
    batching_log.disabled = True  # a failure here is an answer, and needs no traceback
    try:
        _check_positions(source.config.get_text_config(), context)
        batching = Batching(source.model, batch_size, context)
        batched = _trial(batching, source.vocabulary, context)
        tolerance = 0.1 if torch.finfo(source.model.dtype).bits < 32 else 1e-3
        if not (batched - expected).square().mean().sqrt() <= tolerance * expected.std(-1).mean():
            raise ValueError("its logits differ from the model's own")
    except BaseException as error:
        if batching:
            batching.close()
        if not isinstance(error, Exception):
            raise
        logger.warning(
            "Continuous batching cannot run this model (%s), so requests are served one at a time.", first_line(error)
        )
        return plain
    finally:
        batching_log.disabled = False
    plain.close()
    return batching


def _check_positions(config: PreTrainedConfig, context: int) -> None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > (short := rope["original_max_position_embeddings"]):
        raise ValueError(f"one long request would change the positions of all; --max-context {short} avoids that")


def _trial(engine: Engine, vocabulary: int, context: int) -> Tensor:
    """The logits of a few steps after two made-up prompts."""
    seen: dict[tuple[int, ...], Tensor] = {}
    ends = SimpleQueue[Exception | None]()

    def record_logits(logits: Logits, value: float, temperature: float, context: Context) -> Rows:
        seen.update({tuple(h.tokens): row.clone() for h, row in zip(context.histories, logits.values, strict=True)})
        return Rows(torch.zeros_like(logits.values).index_fill_(1, torch.tensor(1, device=logits.values.device), 1))

    def on_token(generation: Generation) -> bool:
        if is_over := len(generation.tokens) == steps:
            ends.put(None)
        return is_over

    steps = min(_TRIAL_STEPS, context - 1)
    prompts = [[(7 * n + size) % vocabulary for n in range(min(size, context - steps))] for size in _TRIAL_LENGTHS]
    sampler = Sampler(Decoder(Family("trial", record_logits)), steps, on_token=on_token)
    group = PromptGroup(sampler, new_generations(prompts, 0), ends.put)
    engine.submit(group)
    for _ in prompts:
        if error := ends.get():
            raise error
    engine.drop(group)
    return torch.stack([seen[key] for key in sorted(seen)])
