"""The decode loop: continuing token sequences with a decoder."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.data.examples import Example, batched
from sparsetext.decoding.decoders import Decoder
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
    state: float = 0.0  # of a decoder with feedback
    ended: bool = False  # its last token is an end token

    @property
    def content(self) -> list[int]:
        return self.tokens[:-1] if self.ended else self.tokens

    @property
    def example(self) -> Example:
        """To train on what was drawn."""
        return Example(self.prompt + self.tokens, [[len(self.prompt), len(self.prompt) + len(self.tokens)]])


OnFinish = Callable[[Generation], object]


class Reading(NamedTuple):
    """What a batch starts from."""

    prompts: tuple[tuple[int, ...], ...]
    room: int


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
    on_token: Callable[[Generation], bool | None] = field(default=lambda draft: None)  # True finishes that draft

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

    def run(self, model: Any, drafts: list[Generation], on_finish: OnFinish = lambda draft: None) -> None:
        """Fill in the drafts."""
        run_together(model, [(self, drafts)], on_finish)

    def _batches(self, drafts: list[Generation], stepper: Stepper) -> Iterator[tuple[Reading, list[Generation]]]:
        """The samples of one prompt lie in one batch or, if they are too many, in batches of their own."""
        size = self._rows_at_once() if stepper.reads_batches else 1
        by_prompt = defaultdict(list)
        for draft in drafts:
            by_prompt[tuple(draft.prompt)].append(draft)
        window = max(size * _BATCHES_SORTED_TOGETHER * len(by_prompt) // max(len(drafts), 1), 1)
        for near in batched(by_prompt, window):
            alike = defaultdict[tuple[int, int], list[list[Generation]]](lambda: [[]])
            for prompt in sorted(near, key=len):
                batches = alike[self.check_room(list(prompt)), stepper.reads_padding or len(prompt)]
                if batches[-1] and len(batches[-1]) + len(by_prompt[prompt]) > size:
                    batches.append([])
                batches[-1] += by_prompt[prompt]
            for (room, _), batches in alike.items():
                for batch in batches:
                    reading = Reading(tuple(dict.fromkeys(tuple(draft.prompt) for draft in batch)), room)
                    yield from ((reading, part) for part in batched(batch, size))

    def _rows_at_once(self) -> int:
        return self.batch_size

    def _run_batch(
        self, stepper: Stepper, logits: Tensor, rows: list[int], live: list[Generation], room: int, on_finish: OnFinish
    ) -> None:
        """The stepper has read the prompts, and `rows` says which is each draft's."""
        logits = logits[rows]
        for length in range(1, room + 1):
            tokens = self.draw(logits, live)
            going = []
            for place, draft in enumerate(live):
                if self.on_token(draft) or draft.ended or length == room:
                    on_finish(draft)
                else:
                    going.append(place)
            if not going:
                return
            stepper.reorder([rows[place] for place in going])
            live, rows = [live[place] for place in going], list(range(len(going)))
            logits = stepper.step(tokens[going])

    def draw(self, logits: Tensor, live: list[Generation]) -> Tensor:
        """Add one token to each draft."""
        decoder, feedback = self.decoder, self.decoder.family.feedback
        for draft in live:
            if feedback and not draft.tokens:
                draft.state = feedback.start(decoder.value)
        states, uniform = [draft.state for draft in live], [draft.random.random() for draft in live]
        rows, draws = decoder.draw(logits, lambda row: live[row].prompt + live[row].tokens, states, uniform)
        for draft, token, probability, support in zip(live, *(part.tolist() for part in draws), strict=True):
            draft.tokens.append(token)
            draft.log_probs.append(math.log(probability))
            draft.support.append(support)
            draft.ended = token in self.end_tokens
            if feedback:
                draft.state = feedback.update(draft.state, decoder.value, draft.log_probs[-1])
        if self.alternatives:
            best = rows.dense.topk(min(self.alternatives, logits.shape[1]))
            both = torch.stack([best.indices, best.values], 2).tolist()  # in one wait for the device
            for draft, pairs in zip(live, both, strict=True):
                draft.alternatives.append([(int(token), share) for token, share in pairs if share > 0])
        return torch.tensor([draft.tokens[-1] for draft in live], device="cpu")


def run_together(
    model: Any,
    runs: Sequence[tuple[Sampler, list[Generation]]],
    on_finish: OnFinish,
    is_done: Callable[[list[Any]], bool] = lambda batch: False,
    on_batch: Callable[[list[Any]], object] = lambda batch: None,
) -> None:
    """Each sampler has the batches that it would have alone, and those that start alike share one reading.

    Beside the batch that is running, only that reading is held. To resume, a caller keeps each batch that `on_batch`
    gets, and knows it again in `is_done`.
    """
    stepper, sharing = Stepper(model), defaultdict(list)
    for sampler, drafts in runs:
        for reading, batch in sampler._batches(drafts, stepper):
            if not is_done(batch):
                sharing[reading].append((sampler, batch))
    with stepper.running():
        for (prompts, room), batches in sharing.items():
            for number, (sampler, batch) in enumerate(batches, 1):
                if number == 1 or not stepper.can_fork:
                    logits = stepper.prefill(prompts, room)
                own = stepper.fork() if number < len(batches) and stepper.can_fork else stepper
                rows = [prompts.index(tuple(draft.prompt)) for draft in batch]
                sampler._run_batch(own, logits, rows, batch, room, on_finish)
                on_batch(batch)
