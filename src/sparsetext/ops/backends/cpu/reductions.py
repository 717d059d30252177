"""Sums over rows of probabilities, in one pass and with no temporaries."""

from typing import Any

import numpy as np
from numba import prange

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.rows import share
from sparsetext.ops.backends.cpu.solver import maximum


@kernel()
def summaries(part: int, parts: int, arguments: Any) -> None:
    distributions, peak, squares, support = arguments
    for row in share(part, parts, len(distributions)):
        p, total, size = distributions[row], 0.0, 0
        for i in range(len(p)):
            total += np.float64(p[i]) * np.float64(p[i])
            size += p[i] > 0
        peak[row], squares[row], support[row] = maximum(p), total, size


@kernel(parallel=True)
def summaries_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        summaries(np.intp(part), parts, arguments)


@kernel()
def histograms(part: int, parts: int, arguments: Any) -> None:
    all_bins, all_weights, zeroed = arguments
    for row in share(part, parts, len(all_bins)):
        bins, weights, out = all_bins[row], all_weights[row], zeroed[row]
        for i in range(len(bins)):
            if 0 <= bins[i] < len(out):
                out[np.uint32(bins[i])] += weights[i]


@kernel(parallel=True)
def histograms_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        histograms(np.intp(part), parts, arguments)
