"""How kernels are compiled and how they are spread over threads."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

import numba
import torch
from numba.core.dispatcher import Dispatcher

# Sums may be reordered into vector lanes, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_MIN_WORK_PER_THREAD = 32_768

_pool = threading.Lock()
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def kernel(reorder: bool = True, forceinline: bool = False, parallel: bool = False) -> Callable[[Callable], Dispatcher]:
    def compile_lazily(function: Callable) -> Dispatcher:
        fastmath = _FAST_MATH if reorder else {"contract"}
        # Left unsaid, `forceinline` is inherited from whichever caller compiles the function first.
        options = {"fastmath": fastmath, "forceinline": forceinline, "parallel": parallel}
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
            compiled.enable_caching()
        return compiled

    return compile_lazily


def parts_for(units: int, work: int) -> int:
    """How many threads to give `work` elements that split into `units` parts."""
    return max(1, min(torch.get_num_threads(), units, work // _MIN_WORK_PER_THREAD))


def launch(serial: Dispatcher, parallel: Dispatcher, parts: int, *arguments: object) -> None:
    """Run every part of a kernel. The result is the same with threads or without."""
    # Some of Numba's thread pools abort when entered twice at once, and others when entered after a fork.
    if parts == 1 or _forked or not _pool.acquire(blocking=False):
        for part in range(parts):
            serial(part, parts, arguments)
        return
    try:
        threads = torch.get_num_threads()
        previous = numba.get_num_threads()
        if torch.get_num_threads() != threads:  # starting Numba's pool resets the OpenMP count that both share
            torch.set_num_threads(threads)
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        try:
            parallel(parts, arguments)
        finally:
            numba.set_num_threads(previous)
    finally:
        _pool.release()
