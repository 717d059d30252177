"""What scoring needs of whole rows: sums, in one pass and with no temporaries, and their order."""

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.cpu.vector import narrow_exp

_SEGMENT = 1024  # summed in the row's own type, which is faster in float32; the segments add up in float64
_LOWEST_GAP = np.float32(-40)  # no sum shows a smaller weight, and its square would be a slow subnormal
_DIGIT_BITS = 11
_DIGIT_MASK = np.uint64((1 << _DIGIT_BITS) - 1)


@kernel()
def summaries(part: int, parts: int, arguments: tuple) -> None:
    """Numbers that are not negative order as their bits do, and integer maxima vectorise."""
    distributions, all_bits, peak_bits, squares, support = arguments
    zero, one = distributions.dtype.type(0), distributions.dtype.type(1)
    for row in share(part, parts, len(distributions)):
        peak_bits[row] = squares[row] = support[row] = 0
        for start in range(0, distributions.shape[1], _SEGMENT):
            p, bits = distributions[row][start : start + _SEGMENT], all_bits[row][start : start + _SEGMENT]
            peak, total, size = peak_bits[row], zero, zero
            for i in range(len(p)):
                peak = max(peak, bits[i])
                total += p[i] * p[i]
                size += one if p[i] > zero else zero
            peak_bits[row] = peak
            squares[row] += total
            support[row] += int(size)


@kernel(parallel=True)
def summaries_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        summaries(np.intp(part), parts, arguments)


@kernel()
def softmax_sums(part: int, parts: int, arguments: tuple) -> None:
    logits, top, scale, zeroed = arguments
    factor = np.float32(scale)
    for row in share(part, parts, len(logits)):
        best = top[row, 0]
        for start in range(0, logits.shape[1], _SEGMENT):
            segment = logits[row][start : start + _SEGMENT]
            total = squares = gaps = np.float32(0)
            for i in range(len(segment)):
                gap = (segment[i] - best) * factor
                gap = gap if gap > _LOWEST_GAP else _LOWEST_GAP
                weight = narrow_exp(gap)
                total += weight
                squares += weight * weight
                gaps += gap * weight
            zeroed[0, row] += total
            zeroed[1, row] += squares
            zeroed[2, row] += gaps


@kernel(parallel=True)
def softmax_sums_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        softmax_sums(np.intp(part), parts, arguments)


@kernel()
def _order_by_digit(source: ndarray, shift: np.uint64, places: ndarray, target: ndarray) -> None:
    places[:] = 0
    for i in range(len(source)):
        places[source[i] >> shift & _DIGIT_MASK] += 1
    taken = np.uint32(0)
    for digit in range(len(places)):
        places[digit], taken = taken, np.uint32(taken + places[digit])
    for i in range(len(source)):
        bits = source[i]
        digit = bits >> shift & _DIGIT_MASK
        place = places[digit]
        target[place], places[digit] = bits, place + 1


@kernel()
def sort_rows(part: int, parts: int, arguments: tuple) -> None:
    """A radix sort. NumPy's has one thread, and on some processors takes four times as long as on others."""
    (bits,) = arguments
    spare = np.empty(bits.shape[1], bits.dtype)
    places = np.empty(1 << _DIGIT_BITS, np.uint32)
    for row in share(part, parts, len(bits)):
        source, target = bits[row], spare
        for shift in range(0, 8 * bits.itemsize, _DIGIT_BITS):
            _order_by_digit(source, np.uint64(shift), places, target)
            source, target = target, source
        for i in range(len(source)):
            bits[row, i] = source[i]


@kernel(parallel=True)
def sort_rows_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        sort_rows(np.intp(part), parts, arguments)
