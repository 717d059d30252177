"""Floormax of one row, as indices and values. The mathematics and its words are those of `portable/floormax.py`."""

import math

import numpy as np
from numpy import ndarray

from sparsetext.ops.backends.cpu.candidates import Scratch, gather
from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import exp_nonpositive, rough_exp
from sparsetext.ops.backends.portable.candidates import SLACK

_GUESSES = 6  # 2 to 4 are usual; after these, the search only halves its bracket
_ROUGH_SLACK = 0.01  # in nats: more than twice the error of `rough_exp`
_LEAST_PRUNED_FLOOR = 1e-30  # below it, `rough_exp` cannot tell what lies above the floor


@kernel()
def solve(row: ndarray, top: float, floor: float, scale: float, scratch: Scratch) -> tuple[int, float]:
    lanes, _, gaps, weights = scratch
    width = SLACK - np.log(floor)
    if len(lanes) and floor > _LEAST_PRUNED_FLOOR:
        width -= max(math.log(_rough_mass_that_fits(lanes, top, floor, scale, weights)) - _ROUGH_SLACK, 0.0)
    count = gather(row, top, width, scale, scratch)
    gaps = gaps[:count]
    total = 0.0
    for i in range(count):
        weights[i] = exp_nonpositive(gaps[i])
        total += weights[i]

    # A token fits for sure if it would beside all the candidates. Few are left in doubt.
    sure = np.log(floor * total)
    sure_mass, doubts = 0.0, 0
    for i in range(count):
        sure_mass += weights[i] if gaps[i] >= sure else 0.0
        doubts += gaps[i] < sure
    doubtful = np.empty(doubts + 1, np.intp)
    filled = 0
    for i in range(count):
        doubtful[np.uintp(filled)] = i
        filled += gaps[i] < sure
    doubtful = doubtful[:filled]

    mass, edge, ties = _find_edge(gaps[doubtful], weights[doubtful], sure_mass, floor)
    total = math.exp(edge) / floor if math.exp(edge) > floor * mass else mass
    share = max(total - mass, 0.0) / max(ties, 1)
    for at in doubtful:
        weight_if_cut = share if gaps[at] == edge else 0.0
        weights[at] = weights[at] if gaps[at] > edge else weight_if_cut
    return count, total


@kernel()
def _rough_mass_that_fits(lanes: ndarray, top: float, floor: float, scale: float, spare: ndarray) -> float:
    """Of the lane maxima that fit beside all the others. It is at least 1, the weight of the best."""
    weights, best, factor = spare.view(np.float32), lanes.dtype.type(top), lanes.dtype.type(scale)
    total = mass = np.float32(0)
    for i in range(len(lanes)):
        weights[i] = rough_exp(np.float32((lanes[i] - best) * factor))
        total += weights[i]
    least = np.float32(floor * total)
    for i in range(len(lanes)):
        mass += weights[i] if weights[i] >= least else np.float32(0)
    return max(float(mass), 1.0)


@kernel()
def _find_edge(gaps: ndarray, weights: ndarray, sure_mass: float, floor: float) -> tuple[float, float, int]:
    """The mass of the tokens that fit, the edge's gap, and how many tokens have that gap.

    It tries a cut, checks the tokens on either side of it, and moves the cut to where the mass above it puts the floor.
    That can cycle on flat rows, so it keeps a bracket: tokens up to `low` do not fit, and those from `high` on do.
    """
    cut, low, high, step = -math.inf, -math.inf, math.inf, 0
    while True:
        mass, least, edge, ties = sure_mass, math.inf, -math.inf, 0
        for i in range(len(gaps)):
            gap, weight = gaps[i], weights[i]
            mass += weight if gap >= cut else 0.0
            least = min(least, gap if gap >= cut else math.inf)
            edge = max(edge, -math.inf if gap >= cut else gap)
        for i in range(len(gaps)):
            ties += gaps[i] == edge
        if least < high and math.exp(least) < floor * mass:
            low = least
        elif edge > low and math.exp(edge) >= floor * (mass + ties * math.exp(edge)):
            high = edge
        else:
            return mass, edge, ties
        cut = np.log(floor * mass)
        if step >= _GUESSES or not low < cut <= high:
            middle = (low + high) / 2
            cut = middle if middle > low else high
        step += 1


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
        in_support = absorbed if p[i] < bound else p[i] * (upstream[i] - pivot)
        out[i] = 0.0 if p[i] == 0 else in_support
