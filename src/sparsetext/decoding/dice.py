"""The random number generators that a user's sampler can reach, borrowed so that each sample's seed decides them."""

import gc
import pickle
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
import torch

from sparsetext.decoding.history import GENERATORS, held_by

_borrowing = threading.RLock()


class Die(NamedTuple):
    """One generator. The type of its state is its library's own."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def dice_of(sampler: Callable, device: torch.device) -> list[Die]:
    """The global generators, and those in the sampler's attributes, closure and module."""
    held = list(held_by(sampler))
    for function in [each if isfunction(each) else type(each).__call__ for each in held if callable(each)]:
        if isfunction(function):
            held += [*function.__globals__.values(), *gc.get_referents(*function.__closure__ or ())]
    dice = [
        Die(random.getstate, random.setstate, random.seed),
        Die(np.random.get_state, np.random.set_state, lambda bits: np.random.seed(bits >> 32)),
        _die(torch.default_generator),
    ]
    if device.type != "cpu":
        module = torch.get_device_module(device)
        set_state = partial(module.set_rng_state, device=device)

        def seed(bits: int) -> None:
            set_state(torch.Generator(device).manual_seed(bits).get_state())

        dice.append(Die(partial(module.get_rng_state, device), set_state, seed))
    return dice + [_die(generator) for generator in dict.fromkeys(each for each in held if type(each) in GENERATORS)]


def _die(generator: Any) -> Die:
    if isinstance(generator, torch.Generator):
        return Die(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, random.Random):
        return Die(generator.getstate, generator.setstate, generator.seed)
    if isinstance(generator, np.random.RandomState):
        return Die(generator.get_state, generator.set_state, lambda bits: generator.seed(bits >> 32))
    source = generator.bit_generator
    set_state = partial(setattr, source, "state")
    return Die(lambda: source.state, set_state, lambda bits: set_state(type(source)(bits).state))


def seed_all(dice: Sequence[Die], bits: int) -> None:
    """Each gets other bits, which are not `bits` either."""
    source = random.Random(bits)
    for die in dice:
        die.seed(source.getrandbits(64))


@contextmanager
def borrowed(dice: Sequence[Die]) -> Iterator[Callable[[], bool]]:
    """It yields a test of whether any has moved. One thread has them at a time, and they go back as they were."""

    def as_bytes(states: list[Any]) -> bytes:
        return pickle.dumps([state.numpy() if isinstance(state, torch.Tensor) else state for state in states])

    with _borrowing:
        before = [die.get_state() for die in dice]
        try:
            yield lambda: as_bytes([die.get_state() for die in dice]) != as_bytes(before)
        finally:
            for die, state in zip(dice, before, strict=True):
                die.set_state(state)
