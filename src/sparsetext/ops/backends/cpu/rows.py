"""Kernels over many rows. Each has a twin that runs its parts on threads; Numba can cache only named functions."""

import math
from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu import entmax, floormax
from sparsetext.ops.backends.cpu.candidates import Scratch, best_logit, new_scratch
from sparsetext.ops.backends.cpu.jit import kernel

# A flag for each distribution. Numba drops the branch of an argument that is None, and so compiles only the one in use.
KINDS = {"entmax": (True, None), "floormax": (None, True)}


@kernel(forceinline=True)
def _solve(
    row: ndarray, is_entmax: Any, is_floormax: Any, value: float, scale: float, scratch: Scratch
) -> tuple[int, float, float]:
    """Fill the scratch with candidates. Returns their count (0 for an invalid row), total weight, and the best logit.

    Some candidates end with weight zero.
    """
    count, total, top = 0, math.nan, best_logit(row, scratch[0])
    if not math.isfinite(top):
        return count, total, math.nan
    if is_entmax is not None:
        count, total = entmax.solve(row, top, value, scale, scratch)
    if is_floormax is not None:
        count, total = floormax.solve(row, top, value, scale, scratch)
    return count, total, top


@kernel(forceinline=True)
def _potential(gaps: ndarray, weights: ndarray, total: float, is_entmax: Any, is_floormax: Any, value: float) -> float:
    potential = math.nan
    if is_entmax is not None:
        potential = entmax.potential(gaps, weights, total, value)
    if is_floormax is not None:
        potential = floormax.potential(weights, total, value)
    return potential


@kernel(forceinline=True)
def _jacobian_product(p: ndarray, push: ndarray, is_entmax: Any, is_floormax: Any, value: float, out: ndarray) -> None:
    if is_entmax is not None:
        entmax.jacobian_product(p, push, value, out)
    if is_floormax is not None:
        floormax.jacobian_product(p, push, value, out)


@kernel(forceinline=True)
def share(part: int, parts: int, rows: int) -> range:
    return range(rows * part // parts, rows * (part + 1) // parts)


@kernel()
def probabilities(part: int, parts: int, arguments: Any) -> None:
    logits, is_entmax, is_floormax, values, scale, zeroed = arguments
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, _ = _solve(logits[row], is_entmax, is_floormax, values[row], scale, scratch)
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
    logits, targets, is_entmax, is_floormax, value, scale, overwrite, loss, support, covered = arguments
    scratch = new_scratch(logits)
    _, columns, gaps, weights = scratch
    kept = np.empty(logits.shape[1], logits.dtype)
    for row in share(part, parts, len(logits)):
        values, target = logits[row], targets[row]
        count, total, top = _solve(values, is_entmax, is_floormax, value, scale, scratch)
        inverse = 1 / total
        size = hits = 0
        for i in range(count):
            kept[i] = weights[i] * inverse
            size += kept[i] > 0
            hits += (kept[i] > 0) & (columns[i] == target)
        potential = _potential(gaps, weights[:count], total, is_entmax, is_floormax, value)
        result = potential - (np.float64(values[target]) - top) * scale
        loss[row] = 0.0 if result < 0 else result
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
def draws(part: int, parts: int, arguments: Any) -> None:
    logits, is_entmax, is_floormax, value, scale, uniform, chosen, probability, support = arguments
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, _ = _solve(logits[row], is_entmax, is_floormax, value, scale, scratch)
        remaining = uniform[row] * total
        last = -1
        for i in range(count):
            if weights[i] > 0:
                last = i
                remaining -= weights[i]
                if remaining <= 0:
                    break
        chosen[row] = np.int64(columns[last]) if count else -1
        probability[row] = weights[last] / total
        size = 0
        for i in range(count):
            size += weights[i] > 0
        support[row] = size


@kernel(parallel=True)
def draws_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        draws(np.intp(part), parts, arguments)


@kernel()
def look_up(part: int, parts: int, arguments: Any) -> None:
    logits, is_entmax, is_floormax, value, scale, tokens, found, squares, support = arguments
    scratch, by_token = new_scratch(logits), np.zeros(logits.shape[1], logits.dtype)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, _ = _solve(logits[row], is_entmax, is_floormax, value, scale, scratch)
        inverse, squared, size = 1 / total, 0.0, 0
        for i in range(count):
            p = logits.dtype.type(weights[i] * inverse)
            squared += p * p
            size += p > 0
        for i in range(count):
            by_token[columns[i]] = weights[i] * inverse
        for i in range(tokens.shape[1]):
            found[row, i] = by_token[np.uintp(tokens[row, i])]
        for i in range(count):
            by_token[columns[i]] = 0
        squares[row], support[row] = squared, size


@kernel(parallel=True)
def look_up_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        look_up(np.intp(part), parts, arguments)


@kernel()
def jacobian_products(part: int, parts: int, arguments: Any) -> None:
    distributions, upstreams, is_entmax, is_floormax, value, results = arguments
    for row in share(part, parts, len(distributions)):
        _jacobian_product(distributions[row], upstreams[row], is_entmax, is_floormax, value, results[row])


@kernel(parallel=True)
def jacobian_products_threaded(parts: int, arguments: Any) -> None:
    for part in prange(parts):
        jacobian_products(np.intp(part), parts, arguments)
