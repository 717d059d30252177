"""The gathers of both backward products, for the tokens that are not hot.

Threads share out tiles of tokens, and each has its own sums for the hidden states, so no sum depends on timing. A slice
of the hidden states, and of a tile of the weight, stays in the core's cache, and each sum over them stays in registers.
"""

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import SLICE, add_scaled, load, prefetch, store
from sparsetext.ops.backends.sparse_rows import BLOCK

_TILE = 512  # tokens
_TOKENS_AHEAD = 8  # their slices of the weight lie far apart, in a pattern that the hardware does not prefetch
Groups = tuple[ndarray, ndarray]  # where each group of entries starts, and the entries


@kernel()
def count_by_token(tokens: ndarray, gradient: ndarray, classes: int) -> ndarray:
    counts = np.zeros(classes, np.int32)
    for block in range(len(tokens)):
        for i in range(BLOCK):
            counts[np.uintp(tokens[block, i])] += gradient[block, i] != 0
    return counts


@kernel()
def gathers(part: int, parts: int, arguments: tuple) -> None:
    """For the tokens from one bound to the next. It also fills in the dense gradient of those that are hot.

    The width is whole slices. `in_weight` is None if that gradient is not wanted.
    """
    tokens, owners, gradient, counts, bounds, is_hot, dense, hidden, weight, in_hidden, in_weight = arguments
    count, width = hidden.shape
    low, high = bounds[part], bounds[part + 1]
    starts, entries = by_token = _by_token(tokens, owners, gradient, counts, low, high)
    for column, token in enumerate(np.nonzero(is_hot)[0]):
        for entry in range(starts[token], starts[token + 1]):
            dense[column, int(entries[entry, 0])] = entries[entry, 1]
    memory = np.empty((_TILE + 1) * SLICE + hidden.size, hidden.dtype)
    tile = memory[-np.int64(memory.ctypes.data) % 64 // hidden.itemsize :]  # from the start of a cache line
    states = tile[_TILE * SLICE :][: hidden.size].reshape(width // SLICE, -1)
    for number in range(len(states)):
        for row in range(count):
            store(states[number], row * SLICE, load(hidden, row * width + number * SLICE))
    cold = np.nonzero((counts[low:high] > 0) & ~is_hot[low:high])[0] + low
    for start in range(0, len(cold), _TILE):
        tile_tokens = cold[start : start + _TILE]
        by_row = _by_row(tile_tokens, starts, entries, count)
        for number in range(len(states)):
            _over_tokens(tile_tokens, by_token, states[number], tile, weight, number * SLICE, in_weight)
            for row in range(count):
                _add_group(in_hidden[part], (number * count + row) * SLICE, by_row, row, tile)


@kernel()
def _by_token(tokens: ndarray, owners: ndarray, gradient: ndarray, counts: ndarray, low: int, high: int) -> Groups:
    """An entry is a row's number and its gradient, which share a cache line."""
    starts = np.zeros(len(counts) + 2, np.uint32)
    starts[low + 2 : high + 2] = counts[low:high]
    starts[:] = np.cumsum(starts)
    entries = np.empty((starts[-1], 2), gradient.dtype)
    for block, row in enumerate(owners):
        for i in range(BLOCK if tokens[block, 0] < high and tokens[block, -1] >= low else 0):
            if low <= tokens[block, i] < high and gradient[block, i] != 0:
                after = np.uintp(tokens[block, i] + 1)
                entries[starts[after], 0], entries[starts[after], 1] = row, gradient[block, i]
                starts[after] += 1
    return starts, entries


@kernel()
def _by_row(tile: ndarray, starts: ndarray, entries: ndarray, count: int) -> Groups:
    """The same for the rows, where an entry has its token's place in the tile."""
    firsts = np.zeros(count + 2, np.uint32)
    for token in tile:
        for entry in range(starts[token], starts[token + 1]):
            firsts[np.uintp(int(entries[entry, 0]) + 2)] += 1
    firsts[:] = np.cumsum(firsts)
    regrouped = np.empty((firsts[-1], 2), entries.dtype)
    for at, token in enumerate(tile):
        for entry in range(starts[token], starts[token + 1]):
            after = np.uintp(int(entries[entry, 0]) + 1)
            regrouped[firsts[after], 0], regrouped[firsts[after], 1] = at, entries[entry, 1]
            firsts[after] += 1
    return firsts, regrouped


@kernel()
def _over_tokens(
    tokens: ndarray, by_token: Groups, states: ndarray, tile: ndarray, weight: ndarray, first: int, sums: ndarray | None
) -> None:
    """Add to the weight's gradient, and copy the weight's slices into the tile."""
    width = weight.shape[1]
    for at, token in enumerate(tokens):
        ahead = tokens[min(at + _TOKENS_AHEAD, len(tokens) - 1)] * width + first
        for offset in range(0, SLICE, 16):
            prefetch(weight, ahead + offset)
            if sums is not None:
                prefetch(sums, ahead + offset)
        store(tile, at * SLICE, load(weight, token * width + first))
        if sums is not None:
            _add_group(sums, token * width + first, by_token, token, states)


@kernel(forceinline=True)
def _add_group(sums: ndarray, place: int, groups: Groups, group: int, slices: ndarray) -> None:
    starts, entries = groups
    total = load(sums, place)
    for entry in range(starts[group], starts[group + 1]):
        total = add_scaled(total, entries[entry, 1], load(slices, int(entries[entry, 0]) * SLICE))
    store(sums, place, total)


@kernel(parallel=True)
def gathers_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        gathers(np.intp(part), parts, arguments)
