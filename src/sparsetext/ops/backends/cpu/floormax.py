"""Floormax of one row, as indices and values. The mathematics and its words are those of `portable/floormax.py`."""

import math

import numpy as np
from numpy import ndarray

from sparsetext.ops.backends.cpu.candidates import Scratch, gather
from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import exp_nonpositive
from sparsetext.ops.backends.portable.floormax import GUESSES, SLACK

_SIGN_FREE = int(np.iinfo(np.int64).max)
_INFINITE_BITS = np.float64(math.inf).view(np.int64)


@kernel()
def solve(row: ndarray, top: float, floor: float, scale: float, scratch: Scratch) -> tuple[int, float]:
    lanes, columns, gaps, weights = scratch
    width = SLACK - np.log(floor)
    if len(lanes) and floor > 0:
        count = gather(lanes, top, width, scale, columns, gaps)
        cut = math.log(floor * _weigh(gaps[:count], weights))
        width -= math.log(max(_survey(gaps[:count], weights, cut)[0], 1.0))
    count = gather(row, top, width, scale, columns, gaps)
    gaps = gaps[:count]
    _weigh(gaps, weights)
    mass, edge, ties = _find_edge(gaps, weights, floor)
    total = math.exp(edge) / floor if math.exp(edge) > floor * mass else mass
    share = max(total - mass, 0.0) / max(ties, 1)
    for i in range(count):
        weights[i] = weights[i] if gaps[i] > edge else share if gaps[i] == edge else 0.0
    return count, total


@kernel()
def _weigh(gaps: ndarray, weights: ndarray) -> float:
    mass = 0.0
    for i in range(len(gaps)):
        weights[i] = exp_nonpositive(gaps[i])
        mass += weights[i]
    return mass


@kernel()
def _survey(gaps: ndarray, weights: ndarray, cut: float) -> tuple[float, float, float]:
    """The mass from the cut up, and the nearest gaps above and below it. Integer extremes vectorise, so use bits."""
    mass, deepest, shallowest = 0.0, np.int64(-1), _INFINITE_BITS
    for i in range(len(gaps)):
        above, depth, weight = gaps[i] >= cut, np.float64(gaps[i]).view(np.int64) & _SIGN_FREE, weights[i]
        mass += weight if above else 0.0
        deepest = max(deepest, depth if above else np.int64(-1))
        shallowest = min(shallowest, _INFINITE_BITS if above else depth)
    least = -np.int64(deepest).view(np.float64) if deepest >= 0 else math.inf
    return mass, float(least), float(-np.int64(shallowest).view(np.float64))


@kernel()
def _find_edge(gaps: ndarray, weights: ndarray, floor: float) -> tuple[float, float, int]:
    """The mass of the tokens that fit, the edge's gap, and how many tokens have that gap."""
    cut, low, high, step = -math.inf, -math.inf, math.inf, 0
    while True:
        mass, least, edge = _survey(gaps, weights, cut)
        if least < high and math.exp(least) < floor * mass:
            low = least
        else:
            ties = 0
            for i in range(len(gaps)):
                ties += gaps[i] == edge
            if not (edge > low and math.exp(edge) >= floor * (mass + ties * math.exp(edge))):
                return mass, edge, ties
            high = edge
        guess, middle = np.log(floor * mass), (low + high) / 2
        cut = guess if step < GUESSES and low < guess <= high else middle if middle > low else high
        step += 1


@kernel()
def potential(weights: ndarray, total: float, floor: float) -> float:
    capped, cap = 0.0, floor * total
    for i in range(len(weights)):
        capped += weights[i] if weights[i] < cap else cap
    return math.log(total) + (cap - capped) / total


@kernel()
def jacobian_product(p: ndarray, upstream: ndarray, floor: float, out: ndarray) -> None:
    bound = p.dtype.type(floor)  # rounded as the probabilities were
    mass = weighted = tie_pushes = ties = 0.0
    for i in range(len(p)):
        value, push = np.float64(p[i]), np.float64(upstream[i])
        at_floor = (p[i] > 0) & (p[i] < bound)
        fits = (p[i] != 0) & ~at_floor
        mass += value if fits else 0.0
        weighted += value * push if fits else 0.0
        tie_pushes += push if at_floor else 0.0
        ties += 1.0 if at_floor else 0.0
    pivot = tie_pushes / ties if ties else weighted / mass
    absorbed = (pivot * mass - weighted) / max(ties, 1.0)
    for i in range(len(p)):
        out[i] = 0.0 if p[i] == 0 else absorbed if p[i] < bound else p[i] * (upstream[i] - pivot)
