"""The gathers of both backward products, for the tokens that are not hot.

Threads share out slices of the width, so no sum depends on timing. A slice of the hidden states, and of a tile of the
weight, stays in the core's cache, and each sum over them stays in registers.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.cpu.vector import SLICE, add_scaled, load, prefetch, store
from sparsetext.ops.backends.sparse_rows import BLOCK

_TILE = 512  # tokens
_TOKENS_AHEAD = 8  # their slices of the weight lie far apart, in a pattern that the hardware does not prefetch


@kernel()
def split(tokens: ndarray, owners: ndarray, gradient: ndarray, shape: tuple[int, int], most: float) -> Any:
    """The tokens in over `most` rows, with their dense gradient; the other tokens; and their entries, both ways."""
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
    return hot, dense, cold, starts, entries, *_by_tile_and_row(cold, starts, entries, shape[0])


@kernel()
def _by_tile_and_row(cold: ndarray, starts: ndarray, entries: ndarray, count: int) -> tuple[ndarray, ndarray]:
    firsts, regrouped = np.zeros(-(-len(cold) // _TILE) * count + 2, np.uint32), np.empty_like(entries)
    for at, token in enumerate(cold):
        for entry in range(starts[token], starts[token + 1]):
            firsts[np.uintp(at // _TILE * count + int(entries[entry, 0]) + 2)] += 1
    firsts[:] = np.cumsum(firsts)
    for at, token in enumerate(cold):
        for entry in range(starts[token], starts[token + 1]):
            after = np.uintp(at // _TILE * count + int(entries[entry, 0]) + 1)
            regrouped[firsts[after], 0], regrouped[firsts[after], 1] = at % _TILE, entries[entry, 1]
            firsts[after] += 1
    return firsts, regrouped


@kernel()
def gathers(part: int, parts: int, arguments: Any) -> None:
    """The width is whole slices. `in_weight` is None if that gradient is not wanted."""
    cold, by_token, by_row = arguments[0], arguments[1:3], arguments[3:5]
    hidden, weight, in_hidden, in_weight = arguments[5:]
    (count, width), own = hidden.shape, share(part, parts, hidden.shape[1] // SLICE)
    memory = np.empty((_TILE + len(own) * count + 1) * SLICE, hidden.dtype)
    tile = memory[-np.int64(memory.ctypes.data) % 64 // hidden.itemsize :]  # from the start of a cache line
    states = tile[_TILE * SLICE :][: len(own) * count * SLICE].reshape(len(own), -1)
    for at, number in enumerate(own):
        for row in range(count):
            store(states[at], row * SLICE, load(hidden, row * width + number * SLICE))
    for start in range(0, len(cold), _TILE):
        for at, number in enumerate(own):
            _over_tokens(cold[start : start + _TILE], by_token, states[at], tile, weight, number * SLICE, in_weight)
            for row in range(count):
                _add_group(in_hidden, row * width + number * SLICE, by_row, start // _TILE * count + row, tile)


@kernel()
def _over_tokens(
    tokens: ndarray, by_token: Any, states: ndarray, tile: ndarray, weight: ndarray, first: int, sums: Any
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
def _add_group(sums: ndarray, place: int, grouped: Any, group: int, slices: ndarray) -> None:
    (starts, entries), total = grouped, load(sums, place)
    for entry in range(starts[group], starts[group + 1]):
        total = add_scaled(total, entries[entry, 1], load(slices, int(entries[entry, 0]) * SLICE))
    store(sums, place, total)


@kernel(parallel=True)
def gathers_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        gathers(np.intp(part), parts, arguments)
