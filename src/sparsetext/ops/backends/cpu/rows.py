"""Kernels over many rows. Each has a twin that runs its parts on threads; Numba can cache only named functions."""

import math

import numpy as np
from numba import prange
from numpy import ndarray

from sparsetext.ops.backends.cpu import entmax, floormax
from sparsetext.ops.backends.cpu.candidates import Scratch, best_logit, new_scratch
from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.sparse_rows import BLOCK

# Numba drops the branch of an argument that is None, and so compiles only the distribution in use.
FLAGS = {"entmax": (True, None), "floormax": (None, True)}
Flag = bool | None
_ROWS_OF_GRACE = 8  # so that one wide row does not count as all


@kernel(forceinline=True)
def _solve(
    row: ndarray, is_entmax: Flag, is_floormax: Flag, value: float, scale: float, scratch: Scratch
) -> tuple[int, float, float]:
    """Fill the scratch with candidates. Returns their count (0 for an invalid row), total weight, and the best logit.

    Some candidates end with weight zero.
    """
    count, total = 0, math.nan
    top = best_logit(row, scratch[0])
    if not math.isfinite(top):
        return count, total, math.nan
    if is_entmax is not None:
        count, total = entmax.solve(row, top, value, scale, scratch)
    if is_floormax is not None:
        count, total = floormax.solve(row, top, value, scale, scratch)
    return count, total, top


@kernel(forceinline=True)
def _jacobian_product(
    p: ndarray, push: ndarray, is_entmax: Flag, is_floormax: Flag, value: float, out: ndarray
) -> None:
    if is_entmax is not None:
        entmax.jacobian_product(p, push, value, out)
    if is_floormax is not None:
        floormax.jacobian_product(p, push, value, out)


@kernel(forceinline=True)
def share(part: int, parts: int, rows: int) -> range:
    return range(rows * part // parts, rows * (part + 1) // parts)


@kernel()
def probabilities(part: int, parts: int, arguments: tuple) -> None:
    """The result is zeroed, or else is the logits themselves."""
    logits, is_entmax, is_floormax, values, scale, result, tops = arguments
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    for row in share(part, parts, len(logits)):
        count, total, tops[row, 0] = _solve(logits[row], is_entmax, is_floormax, values[row], scale, scratch)
        out = result[row]
        inverse = 1 / total
        if count == 0 or result.ctypes.data == logits.ctypes.data:
            out[:] = 0.0 if count else math.nan
        for i in range(count):
            out[columns[i]] = weights[i] * inverse


@kernel(parallel=True)
def probabilities_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        probabilities(np.intp(part), parts, arguments)


@kernel()
def lists(part: int, parts: int, arguments: tuple) -> None:
    """Each part fills blocks of its own, and notes how many each row took. It gives up on wide rows, and leaves -1."""
    logits, is_entmax, is_floormax, value, scale, targets, all_tokens, all_p, sizes, tops = arguments
    rows = share(part, parts, len(logits))
    scratch = new_scratch(logits)
    _, columns, _, weights = scratch
    tokens, p = all_tokens[part], all_p[part]
    end = 0
    for done, row in enumerate(rows):
        count, total, tops[row, 0] = _solve(logits[row], is_entmax, is_floormax, value, scale, scratch)
        if end + count + 2 * BLOCK > min(len(p), (done + _ROWS_OF_GRACE) * len(p) // len(rows)):
            return
        start = end
        inverse = 1 / total
        for i in range(count):
            tokens[np.uintp(end)], p[np.uintp(end)] = columns[i], weights[i] * inverse
            end += weights[i] > 0
        at = start + np.searchsorted(tokens[start:end], targets[row, 0])
        if at == end or tokens[at] != targets[row, 0]:
            for i in range(end, at, -1):
                tokens[i], p[i] = tokens[i - 1], p[i - 1]
            tokens[at], p[at] = targets[row, 0], 0
            end += 1
        filled = end + -end % BLOCK
        tokens[end:filled], p[end:filled] = logits.shape[1] - 1, 0
        sizes[row] = (filled - start) // BLOCK
        end = filled


@kernel(parallel=True)
def lists_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        lists(np.intp(part), parts, arguments)


@kernel(reorder=False)
def draws(part: int, parts: int, arguments: tuple) -> None:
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
def draws_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        draws(np.intp(part), parts, arguments)


@kernel()
def jacobian_products(part: int, parts: int, arguments: tuple) -> None:
    distributions, upstreams, is_entmax, is_floormax, value, results = arguments
    for row in share(part, parts, len(distributions)):
        _jacobian_product(distributions[row], upstreams[row], is_entmax, is_floormax, value, results[row])


@kernel(parallel=True)
def jacobian_products_threaded(parts: int, arguments: tuple) -> None:
    for part in prange(parts):
        jacobian_products(np.intp(part), parts, arguments)
