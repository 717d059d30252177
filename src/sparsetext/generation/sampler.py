"""A decoder with its limits: it draws the next token of samples, and says when they are finished."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import PreTrainedModel

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.sample import Callback, G, Generation
from sparsetext.generation.tree import Tree


@dataclass(eq=False)
class Sampler:
    decoder: Decoder
    max_new_tokens: int
    end_tokens: Collection[int] = ()
    context: int | None = None
    batch_size: int = 16
    alternatives: int = 0  # how many of the most probable tokens to note at each step
    on_token: Callback = field(default=lambda generation: None)  # returning True finishes that generation
    is_timed: bool = False
    is_coupled: bool = False  # it draws with Gumbel noise, under which decoders mostly agree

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
        Tree(model, dict.fromkeys(generations, self), on_finish, self.batch_size).grow()

    def draw(self, logits: Tensor, live: list[Generation]) -> Tensor:
        """Add one token to each generation."""
        histories = [generation.history for generation in live]
        uniform = None if self.is_coupled else [generation.random.random() for generation in live]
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

    def is_finished(self, generation: Generation) -> bool:
        """To be asked once after each token."""
        is_cut = len(generation.tokens) == self.check_room(generation.prompt)
        return bool(self.on_token(generation) or generation.ended or is_cut)


@contextmanager
def _timed(logits: Tensor, live: list[Generation]) -> Iterator[None]:
    """A GPU runs behind the host. So this waits for the model first, and a draw ends by waiting for its tokens."""
    logits[0, 0].item()
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    for generation in live:
        generation.step_times.append((seconds, len(live)))
