"""The decode loop: continuing token sequences with a decoder."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from sparsetext.common.errors import InputError
from sparsetext.data.examples import Example, batched
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import History
from sparsetext.generation.stepper import Stepper

# Samples are sorted by length only within so many batches, so that a long run finishes them nearly in order.
_BATCHES_SORTED_TOGETHER = 8


@dataclass(eq=False)
class Generation:
    """One sample, as it grows."""

    prompt: list[int]
    # Each has its own random numbers, so the batch it lands in does not change it.
    random: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    support: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    alternatives: list[list[tuple[int, float]]] = field(default_factory=list)
    step_times: list[tuple[float, int]] = field(default_factory=list)  # the decoder's seconds, and the batch's size
    ended: bool = False  # its last token is an end token

    @cached_property
    def history(self) -> History:
        """The seed of its dice comes from far ahead in `random`, which stays where it is for the draws."""
        seed = cast(np.random.PCG64, self.random.bit_generator).jumped().random_raw()
        return History(self.prompt, self.tokens, self.log_probs, int(seed))

    @property
    def content(self) -> list[int]:
        return self.tokens[:-1] if self.ended else self.tokens

    @property
    def example(self) -> Example:
        """To train on what was drawn."""
        return Example(self.prompt + self.tokens, [[len(self.prompt), len(self.prompt) + len(self.tokens)]])


Callback = Callable[[Any], object]  # it gets a generation, of the class that was passed in
G = TypeVar("G", bound=Generation)


class _Prefill(NamedTuple):
    """What a batch starts from."""

    prompts: tuple[tuple[int, ...], ...]
    room: int  # how many tokens may follow


def new_generations(prompts: Sequence[list[int]], seed: int | Sequence[int] | None) -> list[Generation]:
    generators = np.random.default_rng(seed).spawn(len(prompts))
    return [Generation(prompt, random) for prompt, random in zip(prompts, generators, strict=True)]


@dataclass
class Sampler:
    decoder: Decoder
    max_new_tokens: int
    end_tokens: Collection[int] = ()
    context: int | None = None
    batch_size: int = 16
    alternatives: int = 0  # how many of the most probable tokens to note at each step
    on_token: Callback = field(default=lambda generation: None)  # returning True finishes that generation
    is_timed: bool = False

    def check_room(self, prompt: list[int]) -> int:
        """How many tokens may follow the prompt."""
        if self.context is None:
            return self.max_new_tokens
        if len(prompt) >= self.context:
            raise InputError(
                f"A prompt of at least {len(prompt):,} tokens leaves no room in the model's context of {self.context}. "
                "Shorten it."
            )
        return min(self.max_new_tokens, self.context - len(prompt))

    def run(self, model: PreTrainedModel, generations: list[G], on_finish: Callback = lambda _: None) -> None:
        """Fill in the generations."""
        run_together(model, [(self, generations)], on_finish)

    def _batches(self, generations: list[G], stepper: Stepper) -> Iterator[tuple[_Prefill, list[G]]]:
        """The samples of one prompt lie in one batch or, if they are too many, in batches of their own."""
        size = self._rows_at_once() if stepper.reads_batches else 1
        by_prompt = defaultdict(list)
        for generation in generations:
            by_prompt[tuple(generation.prompt)].append(generation)
        window = max(size * _BATCHES_SORTED_TOGETHER * len(by_prompt) // max(len(generations), 1), 1)
        for neighbours in batched(by_prompt, window):
            alike = defaultdict[tuple[int, int], list[list[G]]](lambda: [[]])
            for prompt in sorted(neighbours, key=len):
                batches = alike[self._shared_room(list(prompt)), stepper.reads_padding or len(prompt)]
                if batches[-1] and len(batches[-1]) + len(by_prompt[prompt]) > size:
                    batches.append([])
                batches[-1] += by_prompt[prompt]
            for batches in alike.values():
                for batch in batches:
                    room = min(self.check_room(generation.prompt) for generation in batch)
                    prompts = dict.fromkeys(tuple(generation.prompt) for generation in batch)
                    yield from ((_Prefill(tuple(prompts), room), part) for part in batched(batch, size))

    def _shared_room(self, prompt: list[int]) -> int:
        """Prompts lie in one batch only if this is equal."""
        return 0

    def _rows_at_once(self) -> int:
        return self.batch_size

    def _run_batch(
        self, stepper: Stepper, logits: Tensor, rows: list[int], live: list[Generation], room: int, on_finish: Callback
    ) -> None:
        """The stepper has read the prompts, and `rows` says which is each generation's."""
        logits = logits[rows]
        while True:
            tokens = self.draw(logits, live)
            unfinished = []
            for place, generation in enumerate(live):
                is_cut = len(generation.tokens) == self.check_room(generation.prompt)
                if self.on_token(generation) or generation.ended or is_cut:
                    generation.history.states.clear()
                    on_finish(generation)
                else:
                    unfinished.append(place)
            if not unfinished:
                return
            live = [live[place] for place in unfinished]
            room -= 1
            if room:
                stepper.reorder([rows[place] for place in unfinished])
                logits = stepper.step(tokens[unfinished])
            else:  # padding has filled the context, so the shorter rows are read anew with less of it
                room = min(self.check_room(each.prompt) - len(each.tokens) for each in live)
                logits = stepper.prefill([each.prompt + each.tokens for each in live], room)
            rows = list(range(len(live)))

    def draw(self, logits: Tensor, live: list[Generation]) -> Tensor:
        """Add one token to each generation."""
        histories = [generation.history for generation in live]
        uniform = [generation.random.random() for generation in live]
        with _timed(logits, live) if self.is_timed else nullcontext():
            rows, draws = self.decoder.draw(logits, histories, uniform)
        for generation, token, probability, support in zip(live, *(part.tolist() for part in draws), strict=True):
            generation.tokens.append(token)
            generation.log_probs.append(math.log(probability))
            generation.support.append(support)
            generation.ended = token in self.end_tokens
        if self.alternatives:
            best = rows.dense.topk(min(self.alternatives, logits.shape[1]))
            both = torch.stack([best.indices, best.values], 2).tolist()  # in one wait for the device
            for generation, pairs in zip(live, both, strict=True):
                generation.alternatives.append([(int(token), share) for token, share in pairs if share > 0])
        return torch.tensor([generation.tokens[-1] for generation in live], device="cpu")


@contextmanager
def _timed(logits: Tensor, live: list[Generation]) -> Iterator[None]:
    """A GPU runs behind the host. So this waits for the model first, and a draw ends by waiting for its tokens."""
    logits[0, 0].item()
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    for generation in live:
        generation.step_times.append((seconds, len(live)))


def run_together(
    model: PreTrainedModel,
    runs: Sequence[tuple[Sampler, list[G]]],
    on_finish: Callback,
    on_batch: Callable[[list[G]], object] = lambda batch: None,
) -> None:
    """Each sampler has the batches that it would have alone, and those that start alike share one prefill.

    Beside the batch that is running, only that prefill is held. To resume, a caller keeps each batch that `on_batch`
    gets.
    """
    stepper = Stepper(model)
    by_prefill = defaultdict(list)
    for sampler, generations in runs:
        for prefill, batch in sampler._batches(generations, stepper):
            by_prefill[prefill].append((sampler, batch))
    with stepper.running():
        for (prompts, room), batches in by_prefill.items():
            for number, (sampler, batch) in enumerate(batches, 1):
                if number == 1 or not stepper.can_fork:
                    logits = stepper.prefill(prompts, room)
                branch = stepper.fork() if number < len(batches) and stepper.can_fork else stepper
                rows = [prompts.index(tuple(generation.prompt)) for generation in batch]
                sampler._run_batch(branch, logits, rows, list(batch), room, on_finish)
                on_batch(batch)
