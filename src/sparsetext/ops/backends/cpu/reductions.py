"""Sums over rows, in one pass and with no temporaries."""

from typing import Any

import numpy as np
from numba import prange

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.cpu.vector import narrow_exp

_PIECE = 1024  # summed in the row's own type, which is faster in float32; the pieces add up in float64
_LOWEST_GAP = np.float32(-40)  # no sum shows a smaller weight, and its square would be a slow subnormal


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


@kernel()
def softmax_sums(part: int, parts: int, arguments: Any) -> None:
    logits, top, scale, zeroed = arguments
    factor = np.float32(scale)
    for row in share(part, parts, len(logits)):
        best = top[row, 0]
        for start in range(0, logits.shape[1], _PIECE):
            piece = logits[row][start : start + _PIECE]
            total = squares = gaps = np.float32(0)
            for i in range(len(piece)):
                gap = (piece[i] - best) * factor
                gap = gap if gap > _LOWEST_GAP else _LOWEST_GAP
                weight = narrow_exp(gap)
                total += weight
                squares += weight * weight
                gaps += gap * weight
            zeroed[0, row] += total
            zeroed[1, row] += squares
            zeroed[2, row] += gaps


@kernel(parallel=True)
def softmax_sums_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        softmax_sums(np.intp(part), parts, arguments)
