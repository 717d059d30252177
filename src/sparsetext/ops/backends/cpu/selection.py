"""Where a row's mass reaches a share, with no sort of the row: a histogram finds the few tokens that need one."""

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share

_BINS_PER_NAT = 32
_LAST_BIN = 2047


@kernel(reorder=False)
def _bin_row(gaps: ndarray, centre: float, bins: ndarray) -> None:
    for i in range(len(gaps)):
        place = abs(np.float64(gaps[i]) - centre) * _BINS_PER_NAT
        bins[i] = np.uint16(place if place < _LAST_BIN else _LAST_BIN)


@kernel(reorder=False)
def edges(part: int, parts: int, arguments: tuple) -> None:
    all_gaps, probabilities, centres, wanted, edge, size, surplus = arguments
    bins = np.empty(all_gaps.shape[1], np.uint16)
    masses = np.empty(_LAST_BIN + 1, np.float64)
    for row in share(part, parts, len(all_gaps)):
        gaps = all_gaps[row]
        p = probabilities[row]
        _bin_row(gaps, centres[row, 0], bins)
        masses[:] = 0
        for i in range(len(gaps)):
            masses[bins[i]] += p[i]
        mass = 0.0
        crossing = 0
        while crossing < _LAST_BIN and mass + masses[crossing] < wanted[row, 0]:
            mass += masses[crossing]
            crossing += 1

        members = np.flatnonzero(bins == crossing)
        members = members[np.argsort(np.abs(gaps[members].astype(np.float64) - centres[row, 0]))]
        edge[row, 0] = -np.inf  # if rounding keeps the whole row below the share
        size[row, 0] = len(gaps)
        surplus[row, 0] = 0
        for rank, token in enumerate(members):
            mass += p[token]
            if mass >= wanted[row, 0]:
                edge[row, 0] = gaps[token]
                size[row, 0] = np.count_nonzero(bins < crossing) + rank + 1
                surplus[row, 0] = np.count_nonzero(gaps[members[rank + 1 :]] == gaps[token])
                break


@kernel(parallel=True)
def edges_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        edges(np.intp(part), parts, arguments)
