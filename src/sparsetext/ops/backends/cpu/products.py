"""The gathers of both backward products, for the tokens that are not hot.

Threads share out slices of the width. A slice of all hidden states and of their gradient stays in the core's cache
while the tokens pass by, and belongs to that thread alone, so no sum depends on timing.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.cpu.vector import SLICE, add_scaled, load, prefetch, store
from sparsetext.ops.backends.sparse_rows import BLOCK

_TOKENS_AHEAD = 8  # their slices of the weight lie far apart, in a pattern that the hardware does not prefetch


@kernel()
def split(tokens: ndarray, owners: ndarray, gradient: ndarray, shape: tuple[int, int], most: float) -> Any:
    """The tokens in more than `most` rows, with their dense gradient; the other tokens; and all entries by token."""
    starts = np.zeros(shape[1] + 2, np.uint32)
    for block in range(len(tokens)):
        for i in range(BLOCK):
            starts[np.uintp(tokens[block, i] + 2)] += gradient[block, i] != 0
    hot, cold = np.nonzero(starts[2:] > most)[0], np.nonzero((starts[2:] > 0) & (starts[2:] <= most))[0]
    starts[:] = np.cumsum(starts)
    entries = np.empty((starts[-1], 2), gradient.dtype)  # a row's number and its gradient, which share a cache line
    for block, row in enumerate(owners):
        for i in range(BLOCK):
            if gradient[block, i] != 0:
                after = np.uintp(tokens[block, i] + 1)
                entries[starts[after], 0], entries[starts[after], 1] = row, gradient[block, i]
                starts[after] += 1
    dense = np.zeros((len(hot), shape[0]), gradient.dtype)
    for column, token in enumerate(hot):
        for entry in range(starts[token], starts[token + 1]):
            dense[column, int(entries[entry, 0])] = entries[entry, 1]
    return hot, dense, cold, starts, entries


@kernel()
def gathers(part: int, parts: int, arguments: Any) -> None:
    """The width is whole slices. `in_weight` is None if that gradient is not wanted."""
    cold, starts, entries, hidden, weight, in_hidden, in_weight = arguments
    count, width = hidden.shape
    memory = np.empty((2 * count + 1) * SLICE, hidden.dtype)
    first_line = -np.int64(memory.ctypes.data) % 64 // hidden.itemsize
    pairs = memory[first_line:][: 2 * count * SLICE].reshape(count, 2, SLICE)  # a row's states, and their gradient
    for number in share(part, parts, width // SLICE):
        first = number * SLICE
        pairs[:, 0], pairs[:, 1] = hidden[:, first : first + SLICE], 0
        _add_slices(cold, starts, entries, pairs, weight, first, in_weight)
        in_hidden[:, first : first + SLICE] += pairs[:, 1]


@kernel()
def _add_slices(
    cold: ndarray, starts: ndarray, entries: ndarray, pairs: ndarray, weight: ndarray, first: int, sums: Any
) -> None:
    for at, token in enumerate(cold):
        place, ahead = token * weight.shape[1] + first, cold[min(at + _TOKENS_AHEAD, len(cold) - 1)] * weight.shape[1]
        for offset in range(0, SLICE, 16):
            prefetch(weight, ahead + first + offset)
            if sums is not None:
                prefetch(sums, ahead + first + offset)
        own = total = load(weight, place)
        if sums is not None:
            total = load(sums, place)
        for entry in range(starts[token], starts[token + 1]):
            row, factor = int(entries[entry, 0]) * 2 * SLICE, entries[entry, 1]
            store(pairs, row + SLICE, add_scaled(load(pairs, row + SLICE), factor, own))
            if sums is not None:
                total = add_scaled(total, factor, load(pairs, row))
        if sums is not None:
            store(sums, place, total)


@kernel(parallel=True)
def gathers_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        gathers(np.intp(part), parts, arguments)
