"""Running out of memory, as a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsetext.common.errors import InputError

_SIGNS = "out of memory", "can't allocate memory"  # of PyTorch's allocators, on an accelerator and on the CPU


@contextmanager
def explained_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        raise InputError(
            "This does not fit in memory. Lower --batch-size (in training, raise --grad-accum to match) or "
            "--block-size, or take a smaller model."
        ) from error
