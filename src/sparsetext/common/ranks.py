"""The processes that `torchrun` or `accelerate launch` started. Alone, everything here is trivial."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import distributed

from sparsetext.common.errors import InputError

T = TypeVar("T")


def join() -> None:
    """Connect to the other ranks, if a launcher started any."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized():
        from accelerate import PartialState

        PartialState(cpu=not torch.accelerator.is_available())


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank. It also serves as a barrier."""
    if count() == 1:
        return [value]
    values = [value] * count()
    distributed.all_gather_object(values, value)
    return values


@contextmanager
def on_the_first(guard: AbstractContextManager[object]) -> Iterator[None]:
    """The first rank holds the guard for all, and a refusal reaches all."""
    with ExitStack() as stack:
        refusal = None
        try:
            if rank() == 0:
                stack.enter_context(guard)
        except InputError as error:
            refusal = str(error)
        if refusal := gather(refusal)[0]:
            raise InputError(refusal)
        yield


def pick_device(name: str | None) -> torch.device:
    if name is None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is None:
            return torch.device("cpu")
        return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", "0")))
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use device {name!r}. Try 'cpu'; `sparsetext env` shows what is here.") from error
