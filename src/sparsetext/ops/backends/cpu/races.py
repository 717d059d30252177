"""Gumbel-max draws, as a race: each token arrives after a random wait divided by its probability."""

import math

import numpy as np
from numba import prange

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.portable.races import MIXING, STRIDE, UNIFORM_BITS


@kernel(reorder=False, forceinline=True)
def _uniform(key: int, token: int) -> float:
    bits = np.uint64(key) + np.uint64(token) * np.uint64(STRIDE)
    for shift, factor in MIXING:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (np.int64(bits >> np.uint64(64 - UNIFORM_BITS)) + 0.5) * 2.0**-UNIFORM_BITS


@kernel(reorder=False)
def races(part: int, parts: int, arguments: tuple) -> None:
    probabilities, keys, all_tokens, winners, shares, support = arguments
    for row in share(part, parts, len(probabilities)):
        p = probabilities[row]
        tokens = all_tokens[row % len(all_tokens)]
        key = keys[row]
        first = -1
        earliest = math.inf
        count = 0
        for column in range(len(p)):
            if p[column] > 0:
                count += 1
                uniform = _uniform(key, tokens[column])
                if uniform < earliest * p[column]:  # the wait is longer than `uniform`, so most need no logarithm
                    arrival = -math.log1p(-uniform) / p[column]
                    if arrival < earliest:
                        first = column
                        earliest = arrival
        winners[row] = tokens[first] if count else -1
        shares[row] = p[first]
        support[row] = count


@kernel(parallel=True)
def races_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        races(np.intp(part), parts, arguments)
