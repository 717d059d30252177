"""Both backward products of the output layer, visiting only the non-zero entries of the gradient.

Threads take turns at tiles of the vocabulary. A tile's weights and weight gradients stay in the core's cache while all
tokens pass by, and belong to that thread alone. Each thread sums its own copy of the hidden gradient, so no sum
depends on timing.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import MASK_BITS, lowest_bit, mask_unequal, prefetch

TILE = MASK_BITS
_ROWS_AHEAD = 4  # a tile's rows lie far apart, in a pattern that the hardware does not prefetch


@kernel(forceinline=True)
def _nonzero_columns(row: ndarray, start: int, columns: ndarray) -> int:
    count = 0
    if start + TILE <= len(row):
        mask = mask_unequal(row, start, 0.0)
        while mask:
            columns[count] = start + lowest_bit(mask)
            count += 1
            mask &= mask - np.uint64(1)
    else:
        for column in range(start, len(row)):
            columns[count] = column
            count += row[column] != 0
    return count


@kernel(forceinline=True)
def _add_rows(total: ndarray, source: ndarray, rows: ndarray, factors: ndarray, count: int) -> None:
    """Four at a time, since loading and storing the total is most of the work."""
    for at in range(0, count - 3, 4):
        a, b, c, d = source[rows[at]], source[rows[at + 1]], source[rows[at + 2]], source[rows[at + 3]]
        fa, fb, fc, fd = factors[at], factors[at + 1], factors[at + 2], factors[at + 3]
        for i in range(len(total)):
            total[i] += fa * a[i] + fb * b[i] + fc * c[i] + fd * d[i]
    for at in range(count - count % 4, count):
        a, fa = source[rows[at]], factors[at]
        for i in range(len(total)):
            total[i] += fa * a[i]


@kernel()
def sparse_products(part: int, parts: int, arguments: Any) -> None:
    """An empty `hidden_sums` or `weight_sum` means that gradient is not wanted."""
    gradient, row_weights, hidden, weight, hidden_sums, weight_sum = arguments
    rows, classes = gradient.shape
    columns, factors = np.empty(TILE, np.intp), np.empty(TILE, gradient.dtype)
    # Each column's rows wait here until there are four.
    waiting_rows, waiting_factors = np.empty((TILE, 4), np.intp), np.empty((TILE, 4), gradient.dtype)
    for start in range(part * TILE, classes, parts * TILE):
        waiting = np.zeros(TILE, np.intp)
        for row in range(rows):
            for offset in range(0, TILE + 1, 16):
                prefetch(gradient, (row + _ROWS_AHEAD) * classes + start + offset)
            count = _nonzero_columns(gradient[row], start, columns)
            for i in range(count):
                factors[i] = gradient[row, columns[i]] * row_weights[row]
            if hidden_sums.size:
                _add_rows(hidden_sums[part, row], weight, columns, factors, count)
            for i in range(count if weight_sum.size else 0):
                at = columns[i] - start
                waiting_rows[at, waiting[at]], waiting_factors[at, waiting[at]] = row, factors[i]
                waiting[at] = (waiting[at] + 1) % 4
                if waiting[at] == 0:
                    _add_rows(weight_sum[start + at], hidden, waiting_rows[at], waiting_factors[at], 4)
        for at in range(TILE):
            if waiting[at]:
                _add_rows(weight_sum[start + at], hidden, waiting_rows[at], waiting_factors[at], waiting[at])


@kernel(parallel=True)
def sparse_products_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        sparse_products(np.intp(part), parts, arguments)
