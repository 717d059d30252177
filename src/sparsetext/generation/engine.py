"""Continuing token sequences with a decoder. `transformers` runs the model and its cache; every choice is ours."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from sparsetext.common.errors import InputError
from sparsetext.data.examples import batched
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.logits import Logits
from sparsetext.models.enable import core_model
from sparsetext.models.head import deferred_head
from sparsetext.models.loading import inference
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import widest_dtype
from sparsetext.ops.backends.portable import draw


@dataclass
class Sample:
    prompt: list[int]
    # Each sample has its own random numbers, so the batch it lands in does not change it.
    random: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    support: list[int] = field(default_factory=list)
    alternatives: list[list[tuple[int, float]]] = field(default_factory=list)
    stopped: bool = False  # its last token is a stop token

    @property
    def content(self) -> list[int]:
        return self.tokens[:-1] if self.stopped else self.tokens


def new_samples(prompts: Sequence[list[int]], seed: int | Sequence[int] | None) -> list[Sample]:
    generators = np.random.default_rng(seed).spawn(len(prompts))
    return [Sample(prompt, random) for prompt, random in zip(prompts, generators, strict=True)]


@dataclass
class Sampler:
    decoder: Decoder
    max_new_tokens: int
    stop_tokens: Collection[int] = ()
    context: int | None = None
    batch_size: int = 16
    alternatives: int = 0  # how many of the most probable tokens to note at each step
    on_token: Callable[[Sample], bool | None] | None = None  # returning True ends that sample

    def check_room(self, prompt: list[int]) -> int:
        """How many tokens may follow the prompt."""
        if self.context is None:
            return self.max_new_tokens
        if len(prompt) >= self.context:
            raise InputError(
                f"A prompt of {len(prompt)} tokens leaves no room in the model's context of {self.context}. Shorten it."
            )
        return min(self.max_new_tokens, self.context - len(prompt))

    def run(self, model: Any, samples: list[Sample], advance: Callable[[int], None] = lambda done: None) -> None:
        """Fill in the samples."""
        by_room = defaultdict(list)
        for sample in sorted(samples, key=lambda sample: len(sample.prompt)):
            by_room[self.check_room(sample.prompt)].append(sample)
        for room, group in by_room.items():
            for batch in batched(group, self.batch_size):
                self._run_batch(core_model(model), batch, room)
                advance(len(batch))

    def _run_batch(self, model: Any, batch: list[Sample], room: int) -> None:
        longest = max(len(sample.prompt) for sample in batch)
        padding = [longest - len(sample.prompt) for sample in batch]
        tokens = [[0] * pad + sample.prompt for pad, sample in zip(padding, batch, strict=True)]
        mask = [[0] * pad + [1] * (longest - pad) for pad in padding]
        chooser = _Chooser(self, batch)
        with inference(model), deferred_head(model), _without_defaults(model):
            model.generate(
                input_ids=torch.tensor(tokens, device=model.device),
                attention_mask=torch.tensor(mask, device=model.device),
                max_new_tokens=room,
                do_sample=False,
                logits_processor=LogitsProcessorList([chooser]),
                stopping_criteria=[chooser.finished],
            )


class _Chooser(LogitsProcessor):
    """Draws each row's token and leaves greedy search nothing else to pick."""

    def __init__(self, sampler: Sampler, batch: list[Sample]) -> None:
        self.sampler, self.batch = sampler, batch
        self.done = [False] * len(batch)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        sampler = self.sampler
        p = sampler.decoder(Logits(scores))
        uniform = [sample.random.random() for sample in self.batch]
        chosen = draw(p, torch.tensor(uniform, dtype=widest_dtype(p.device), device=p.device))
        shares, others = (part.tolist() for part in p.topk(min(sampler.alternatives, p.shape[1])))
        supports = backend_for(p).summaries(p).support.tolist()
        for row, (token, support) in enumerate(zip(chosen.tolist(), supports, strict=True)):
            if self.done[row]:
                continue
            sample = self.batch[row]
            sample.tokens.append(token)
            sample.support.append(support)
            sample.alternatives.append([pair for pair in zip(others[row], shares[row], strict=True) if pair[1] > 0])
            sample.stopped = token in sampler.stop_tokens
            self.done[row] = bool(sampler.on_token and sampler.on_token(sample)) or sample.stopped
        return torch.zeros_like(scores).scatter_(1, chosen[:, None], 1)

    def finished(self, input_ids: Tensor, scores: Tensor, **_: Any) -> Tensor:
        return torch.tensor(self.done, device=input_ids.device)


@contextmanager
def _without_defaults(model: Any) -> Iterator[None]:
    """A checkpoint's own penalties, bans and beams would change what the decoder sees."""
    own = model.generation_config
    model.generation_config = GenerationConfig(pad_token_id=0, use_cache=True)
    try:
        yield
    finally:
        model.generation_config = own
