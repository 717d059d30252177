"""Sums over rows of probabilities, in one pass and with no temporaries."""

from typing import Any

import numpy as np
from numba import prange

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share

_PIECE = 1024  # summed in the row's own type, which is faster in float32; the pieces add up in float64


@kernel()
def summaries(part: int, parts: int, arguments: Any) -> None:
    """Numbers that are not negative order as their bits do, and integer maxima vectorise."""
    distributions, all_bits, peak_bits, squares, support = arguments
    zero, one = distributions.dtype.type(0), distributions.dtype.type(1)
    for row in share(part, parts, len(distributions)):
        peak_bits[row] = squares[row] = support[row] = 0
        for start in range(0, distributions.shape[1], _PIECE):
            p, bits = distributions[row][start : start + _PIECE], all_bits[row][start : start + _PIECE]
            peak, total, size = peak_bits[row], zero, zero
            for i in range(len(p)):
                peak = max(peak, bits[i])
                total += p[i] * p[i]
                size += one if p[i] > zero else zero
            peak_bits[row] = peak
            squares[row] += total
            support[row] += int(size)


@kernel(parallel=True)
def summaries_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        summaries(np.intp(part), parts, arguments)
