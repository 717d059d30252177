"""Kernels over many rows. Each has a twin that runs its parts on threads; Numba can cache only named functions."""

import math
from typing import Any

import numpy as np
from numba import prange

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.solver import clamped_excess, new_scratch, solve_row
from sparsetext.ops.backends.cpu.vector import exp_nonpositive, log_near_one


@kernel(forceinline=True)
def share(part: int, parts: int, rows: int) -> range:
    return range(rows * part // parts, rows * (part + 1) // parts)


@kernel()
def probabilities(part: int, parts: int, arguments: Any) -> None:
    logits, alphas, zeroed = arguments
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, _ = solve_row(logits[row], clamped_excess(alphas[row]), 1.0, scratch)
        out, inverse = zeroed[row], 1 / total
        if count == 0:
            out[:] = math.nan
        for i in range(count):
            out[columns[i]] = weights[i] * inverse


@kernel(parallel=True)
def probabilities_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        probabilities(np.intp(part), parts, arguments)


@kernel()
def losses(part: int, parts: int, arguments: Any) -> None:
    logits, targets, alpha, scale, overwrite, loss, support, covered = arguments
    scratch = new_scratch(logits)
    _, columns, gaps, weights = scratch
    excess = clamped_excess(alpha)
    kept = np.empty(logits.shape[1], logits.dtype)
    for row in share(part, parts, len(logits)):
        values, target = logits[row], targets[row]
        count, total, top = solve_row(values, excess, scale, scratch)
        inverse = 1 / total
        mean_gap = best = 0.0
        size = hits = 0
        for i in range(count):
            kept[i] = weights[i] * inverse
            mean_gap += weights[i] * gaps[i] if weights[i] > 0 else 0.0
            size += kept[i] > 0
            hits += (kept[i] > 0) & (columns[i] == target)
        if excess <= 1:
            best = 1.0
        else:
            for i in range(count):
                best = max(best, weights[i])
        # On the support p^a = p_max^a + a * gap, which turns the entropy into this.
        level = -math.expm1(excess * math.log(best * inverse)) / excess
        value = mean_gap * inverse * (1 - 1 / alpha) + level / alpha - (np.float64(values[target]) - top) * scale
        loss[row] = 0.0 if value < 0 else value
        support[row] = size
        covered[row] = hits > 0
        if overwrite:
            values[:] = 0.0 if count else math.nan
            for i in range(count):
                values[columns[i]] = kept[i]
            values[target] -= 1


@kernel(parallel=True)
def losses_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        losses(np.intp(part), parts, arguments)


@kernel(reorder=False)
def samples(part: int, parts: int, arguments: Any) -> None:
    logits, alpha, uniform, chosen = arguments
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, _ = solve_row(logits[row], clamped_excess(alpha), 1.0, scratch)
        remaining = uniform[row] * total
        last = -1
        for i in range(count):
            if weights[i] > 0:
                last = i
                remaining -= weights[i]
                if remaining <= 0:
                    break
        chosen[row] = np.int64(columns[last]) if count else -1


@kernel(parallel=True)
def samples_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        samples(np.intp(part), parts, arguments)


@kernel()
def jacobian_products(part: int, parts: int, arguments: Any) -> None:
    """For alpha <= 2, where the slopes p ** (2 - alpha) are at most 1."""
    distributions, upstreams, alpha, results = arguments
    for row in share(part, parts, len(distributions)):
        p, upstream, slopes = distributions[row], upstreams[row], results[row]
        if alpha == 1.5:
            for i in range(len(p)):
                slopes[i] = np.sqrt(p[i])
        else:
            for i in range(len(p)):
                value = np.float64(p[i])
                slopes[i] = exp_nonpositive((2 - alpha) * log_near_one(value, value - 1)) if value > 0 else value
        total = weighted = 0.0
        for i in range(len(p)):
            slope, push = np.float64(slopes[i]), np.float64(upstream[i])
            total += slope
            weighted += slope * push if slope != 0 else 0.0
        mean = weighted / total
        for i in range(len(p)):
            slope, push = np.float64(slopes[i]), np.float64(upstream[i])
            slopes[i] = slope * (push - mean) if slope != 0 else 0.0


@kernel(parallel=True)
def jacobian_products_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        jacobian_products(np.intp(part), parts, arguments)
