"""vLLM's offline engine in place of our loop. Its workers draw with our decoders: see `integrations/vllm_worker.py`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.user_code import pickled_with_user_code
from sparsetext.generation.sample import Callback, G, Generation
from sparsetext.generation.sampler import Sampler
from sparsetext.models.loading import LanguageModel

_WORKER = "sparsetext.integrations.vllm_worker"
ORDER = "sparsetext_order"  # among a request's `extra_args`
FAILED = 1.0  # in place of a token's log-probability
# A worker leaves one logit finite, which is its token's log-probability. vLLM takes that token, and reports the logit.
OUR_OPTIONS: dict[str, object] = {
    "logits_processors": [f"{_WORKER}:StudySampling"],
    "worker_extension_cls": f"{_WORKER}.StudyWorker",
    "logprobs_mode": "processed_logits",
    "generation_config": "vllm",
    "async_scheduling": False,  # a decoder needs the token before, so no step can be planned ahead
}
_MOST_REQUESTS = 4096  # under way at once
_FORGOTTEN_AT_ONCE = 256
# vLLM's own defaults write its log among the results, report usage, and fork a process that has threads.
_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


class Order(NamedTuple):
    """What a worker needs to draw one sample."""

    number: int
    decoder: int  # its place among those that the workers were sent
    prompt: list[int]
    seed: int


@contextmanager
def vllm_environment() -> Iterator[None]:
    """vLLM reads these when it is imported and when it starts. The user's own values win."""
    defaults = _ENVIRONMENT | ({} if "VLLM_HOST_IP" in os.environ else _ON_LOOPBACK)
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def write_in_vllm(
    source: LanguageModel,
    options: Mapping[str, Any],
    samplers: Mapping[G, Sampler],
    on_finish: Callback,
    after_step: Callable[[], object],
) -> None:
    """Fill in the generations. The engine ends afterwards, so that the next model has the devices."""
    longest = max(len(each.prompt) + sampler.check_room(each.prompt) for each, sampler in samplers.items())
    with vllm_environment():
        from vllm.v1.engine.exceptions import EngineDeadError

        engine = _start(source, {"max_model_len": longest, **options})
        try:
            _Requests(engine, list(samplers.items())).run(on_finish, after_step)
        except EngineDeadError as error:
            raise InputError("vLLM stopped, and its log above says why. Finished samples are kept.") from error
        finally:
            engine.engine_core.shutdown()


def _start(source: LanguageModel, options: dict[str, Any]) -> Any:
    from vllm import LLM

    try:
        # In 16 bits so many logits tie that a truncation keeps too many.
        options["hf_overrides"] = {"head_dtype": "float32", **options.get("hf_overrides", {})}
        return LLM(source.location, dtype=source.dtype, **options, **OUR_OPTIONS).llm_engine
    except Exception as error:
        raise InputError(f"vLLM did not start: {first_line(error)}. Check `engine-options`, and its log.") from error


class _Requests:
    """One for each sample, named by its place."""

    def __init__(self, engine: Any, samples: Sequence[tuple[Generation, Sampler]]) -> None:
        self._engine = engine
        self._samples = samples
        samplers = dict.fromkeys(sampler for _, sampler in samples)
        self._places = {sampler: place for place, sampler in enumerate(samplers)}
        decoders = pickled_with_user_code([sampler.decoder for sampler in samplers])
        engine.collective_rpc("sparsetext_take_decoders", args=(decoders,))

    def run(self, on_finish: Callback, after_step: Callable[[], object]) -> None:
        # Those of one prompt start together, while its prefix is in vLLM's cache.
        waiting = iter(sorted(range(len(self._samples)), key=lambda number: self._samples[number][0].prompt))
        running: set[int] = set()
        forgettable: list[int] = []
        while True:
            for number in islice(waiting, _MOST_REQUESTS - len(running)):
                self._submit(number)
                running.add(number)
            if not running:
                return
            finished = [int(output.request_id) for output in self._engine.step() if self._read(output)]
            self._engine.abort_request(list(map(str, finished)))
            running.difference_update(finished)
            for number in finished:
                on_finish(self._samples[number][0])
            after_step()
            forgettable += finished
            if len(forgettable) >= _FORGOTTEN_AT_ONCE:
                self._engine.collective_rpc("sparsetext_forget", args=(forgettable,))
                forgettable = []

    def _submit(self, number: int) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        generation, sampler = self._samples[number]
        assert generation.history.seed is not None
        order = Order(number, self._places[sampler], generation.prompt, generation.history.seed)
        params = SamplingParams(
            temperature=0,
            max_tokens=sampler.check_room(generation.prompt),
            ignore_eos=True,  # the sampler says when a text ends
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args={ORDER: list(order)},
        )
        try:
            self._engine.add_request(str(number), {"prompt_token_ids": generation.prompt}, params)
        except Exception as error:
            raise InputError(f"vLLM refused a prompt: {first_line(error)}.") from error

    def _read(self, output: Any) -> bool:
        """Add the new tokens to their sample. Returns whether it is finished."""
        generation, sampler = self._samples[int(output.request_id)]
        (new,) = output.outputs
        for token, scores in zip(new.token_ids, new.logprobs or (), strict=True):
            if scores[token].logprob == FAILED:
                raise InputError(next(filter(None, self._engine.collective_rpc("sparsetext_failure"))))
            generation.tokens.append(token)
            generation.log_probs.append(scores[token].logprob)
            if sampler.is_finished(generation):
                return True
        return bool(output.finished)
