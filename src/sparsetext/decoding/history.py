"""What a decoder knows of a sample, beside the logits: its tokens, its steps' states and its dice."""

import copy
import gc
import hashlib
import io
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from sparsetext.common.errors import InputError

GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random
_RESOURCES = ModuleType, io.IOBase, type(threading.Lock())
_SHARED = PreTrainedModel, PreTrainedTokenizerBase, nn.Parameter, *GENERATORS, *_RESOURCES
_LARGEST_COPY = 1 << 22  # in bytes. A larger array is a table that a sampler reads, such as an embedding

State = dict[str, Any]  # a step keeps what it likes there
Copied = TypeVar("Copied")


class ThrowsDice(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} throws dice, so it has no single distribution with which to score reference text or to search. "
            "Compare its texts in a study, or make it return the average over its dice."
        )
        self.name = name


@dataclass(eq=False)
class History:
    """One sample under one decoder, which is called once for each of its tokens. The lists may grow in place."""

    prompt: Sequence[int]
    written: Sequence[int] = ()
    log_probs: Sequence[float] = ()  # of the written tokens, if the decoder drew them
    seed: int | None = None  # None where dice cannot be thrown
    states: dict[int, State] = field(default_factory=dict)  # by the step's place in the chain

    @property
    def tokens(self) -> list[int]:
        return [*self.prompt, *self.written]

    @property
    def noise_key(self) -> int:
        """Of the Gumbel noise for the next token. It fits an int64."""
        return self.random_bits("noise") >> 1

    def random_bits(self, purpose: object) -> int:
        """64 bits that follow from the seed, the length and the purpose alone, so no generator need be carried."""
        key = f"{self.seed} {len(self.written)} {purpose}"
        return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())

    def branch(self, token: int) -> "History":
        """One of several ways to go on, in a search."""
        return History(self.prompt, (*self.written, token), states=private_copy(self.states) if self.states else {})


class Context(NamedTuple):
    """One step's view of the samples, with an entry for each row of the logits.

    Rows of a scored text are one sample's positions, in order. They share a state, so a step takes them one by one.
    """

    name: str
    settings: Mapping[str, Any]  # its options
    histories: Sequence[History]
    place: int
    tokenizer: PreTrainedTokenizerBase | None

    @property
    def states(self) -> list[State]:
        return [history.states.setdefault(self.place, {}) for history in self.histories]

    @property
    def has_dice(self) -> bool:
        return bool(self.histories) and all(history.seed is not None for history in self.histories)

    @property
    def seeds(self) -> list[int]:
        if not self.has_dice:
            raise ThrowsDice(self.name)
        return [history.random_bits(self.place) for history in self.histories]


def held_by(owner: object) -> Iterator[object]:
    """It and all that it refers to, but for the insides of classes, functions and what copies share."""
    visited = set()
    pending = [owner]
    while pending:
        held = pending.pop()
        if id(held) not in visited:
            visited.add(id(held))
            yield held
            if not isinstance(held, type | FunctionType) and not _is_shared(held):
                pending += gc.get_referents(held)


def _is_shared(held: object) -> bool:
    return isinstance(held, _SHARED) or (isinstance(held, Tensor | np.ndarray) and held.nbytes > _LARGEST_COPY)


def private_copy(original: Copied) -> Copied:
    """A deep copy that still shares the models, tokenizers, files, generators and large tables of the original."""
    shared = {id(held): held for held in held_by(original) if _is_shared(held)}
    try:
        return copy.deepcopy(original, shared)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each sample gets its own copy of a sampler, and this one cannot be copied: {error}. "
            "Keep that part in a variable of its module."
        ) from error
