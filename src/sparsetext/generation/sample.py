"""One sample, as it grows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from sparsetext.data.examples import Example
from sparsetext.decoding.history import History


@dataclass(eq=False)
class Generation:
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
        """The seed of its dice and its noise comes from far ahead in `random`, which stays where it is."""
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


def new_generations(prompts: Sequence[list[int]], seed: int | Sequence[int] | None) -> list[Generation]:
    generators = np.random.default_rng(seed).spawn(len(prompts))
    return [Generation(prompt, random) for prompt, random in zip(prompts, generators, strict=True)]
