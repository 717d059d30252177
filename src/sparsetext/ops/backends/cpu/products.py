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
def _add_scaled(total: ndarray, factor: float, vector: ndarray) -> None:
    for i in range(len(total)):
        total[i] += factor * vector[i]


@kernel()
def sparse_products(part: int, parts: int, arguments: Any) -> None:
    """An empty `hidden_sums` or `weight_sum` means that gradient is not wanted."""
    gradient, row_weights, hidden, weight, hidden_sums, weight_sum = arguments
    rows, classes = gradient.shape
    columns = np.empty(TILE, np.intp)
    for start in range(part * TILE, classes, parts * TILE):
        for row in range(rows):
            for offset in range(0, TILE + 1, 16):
                prefetch(gradient, (row + _ROWS_AHEAD) * classes + start + offset)
            for i in range(_nonzero_columns(gradient[row], start, columns)):
                column = columns[i]
                factor = gradient[row, column] * row_weights[row]
                if hidden_sums.size:
                    _add_scaled(hidden_sums[part, row], factor, weight[column])
                if weight_sum.size:
                    _add_scaled(weight_sum[column], factor, hidden[row])


@kernel(parallel=True)
def sparse_products_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        sparse_products(np.intp(part), parts, arguments)
