"""A radix sort of rows. NumPy's sort has one thread, and on some processors takes four times as long as on others."""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share

_DIGIT_BITS = 11
_DIGIT_MASK = np.uint64((1 << _DIGIT_BITS) - 1)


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
def sort_rows(part: int, parts: int, arguments: Any) -> None:
    """Numbers that are not negative order as their bits do."""
    (bits,) = arguments
    spare, places = np.empty(bits.shape[1], bits.dtype), np.empty(1 << _DIGIT_BITS, np.uint32)
    for row in share(part, parts, len(bits)):
        source, target = bits[row], spare
        for shift in range(0, 8 * bits.itemsize, _DIGIT_BITS):
            _order_by_digit(source, np.uint64(shift), places, target)
            source, target = target, source
        for i in range(len(source)):
            bits[row, i] = source[i]


@kernel(parallel=True)
def sort_rows_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        sort_rows(np.intp(part), parts, arguments)
