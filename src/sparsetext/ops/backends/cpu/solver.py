"""Entmax of one row, as indices and values. The mathematics is that of `portable/solver.py`.

The row is read twice in its own type. Only the candidates that survive pruning are solved, and those in float64.
"""

import math

import numpy as np
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import MASK_BITS, exp_nonpositive, log_near_one, lowest_bit, mask_at_least
from sparsetext.ops.backends.portable.solver import LANE_DEPTH, MAX_EXCESS, MAX_STEPS, MIN_EXCESS

_MAX_INTEGER_POWER = 32
_MIN_LANES = 64
_VECTOR = 8

# Lane maxima, then for each candidate: its column, its gap to the best logit and its unnormalised probability.
Scratch = tuple[ndarray, ndarray, ndarray, ndarray]


@kernel()
def new_scratch(logits: ndarray) -> Scratch:
    classes = logits.shape[1]
    lanes = np.empty(classes // LANE_DEPTH, logits.dtype)
    return lanes, np.empty(classes, np.uint32), np.empty(classes + _VECTOR), np.empty(classes + _VECTOR)


@kernel(forceinline=True)
def clamped_excess(alpha: float) -> float:
    return min(max(alpha - 1, MIN_EXCESS), MAX_EXCESS)


@kernel(forceinline=True)
def solve_row(row: ndarray, excess: float, scale: float, scratch: Scratch) -> tuple[int, float, float]:
    """Fill the scratch with candidates. Returns their count (0 for an invalid row), total weight, and the best logit.

    Some candidates end with weight zero.
    """
    lanes, columns, gaps, weights = scratch
    width = 1 / excess
    if len(lanes) >= _MIN_LANES:
        _fold_maxima(row, lanes)
        top = _maximum(lanes)
        if math.isfinite(top) and excess <= 1:
            count = _gather(lanes, top, width, scale, columns, gaps)
            width = _newton(gaps, weights, count, excess, width, 0.05)[0]
    else:
        top = _maximum(row)
    if not math.isfinite(top):
        return 0, math.nan, math.nan
    count = _gather(row, top, width, scale, columns, gaps)
    if excess > 1:
        return count, _solve_steep(gaps[:count], weights, excess), top
    return count, _newton(gaps, weights, count, excess, width, np.finfo(row.dtype).eps)[1], top


@kernel()
def _fold_maxima(row: ndarray, lanes: ndarray) -> None:
    lanes[:] = -np.inf
    for start in range(0, len(row), len(lanes)):
        piece = row[start : start + len(lanes)]
        for i in range(len(piece)):
            value, best = piece[i], lanes[i]
            lanes[i] = value if (value > best) | (value != value) else best


@kernel()  # inlined, its loop is not vectorised
def _maximum(values: ndarray) -> float:
    """The largest value, or NaN. Integer maxima vectorise where floating ones do not, so compare the bits."""
    sign_free = np.int64(np.iinfo(np.int64).max)
    best = np.int64(np.iinfo(np.int64).min)
    for i in range(len(values)):
        bits = np.float64(values[i]).view(np.int64)
        best = max(best, bits ^ ((bits >> 63) & sign_free) if values[i] == values[i] else sign_free)
    return float(np.int64(best ^ ((best >> 63) & sign_free)).view(np.float64))


@kernel(forceinline=True)
def _gather(values: ndarray, top: float, width: float, scale: float, columns: ndarray, gaps: ndarray) -> int:
    # Rounding the bound to the row's type can admit one more value, but never drops one.
    bound = max(top - width / scale, np.finfo(values.dtype).min)
    count = 0
    whole = len(values) - len(values) % MASK_BITS
    for start in range(0, whole, MASK_BITS):
        mask = mask_at_least(values, start, bound)
        while mask:
            columns[np.uintp(count)] = start + lowest_bit(mask)
            count += 1
            mask &= mask - np.uint64(1)
    for column in range(whole, len(values)):
        columns[count] = column
        count += values[column] >= bound
    for i in range(count):
        gaps[i] = (np.float64(values[columns[i]]) - top) * scale
    return count


@kernel(forceinline=True)
def _newton(
    gaps: ndarray, weights: ndarray, count: int, excess: float, width: float, tolerance: float
) -> tuple[float, float]:
    """An upper bound on the width, and the total weight once the mass is within `tolerance` of 1."""
    power = 1 / excess
    whole = round(power) if power <= _MAX_INTEGER_POWER else 0
    # 1 / (1.2 - 1) misses 5 only because 1.2 is not a binary fraction.
    integer = abs(power - whole) < 1e-13
    # Whole vectors only: on short rows a scalar remainder would take most of the time.
    for i in range(_VECTOR):
        gaps[count + i] = -math.inf
    count += -count % _VECTOR
    total = 1.0
    for _ in range(MAX_STEPS):
        if power == 2:  # a constant degree compiles to no squaring at all, for attention's usual alpha
            total, slope = _weigh_integer(gaps, weights, count, 1 / width, 1)
        elif integer:
            total, slope = _weigh_integer(gaps, weights, count, 1 / width, whole - 1)
        else:
            total, slope = _weigh(gaps, weights, count, 1 / width, power)
        surplus = 1 - power / (width * (math.sqrt(total) if power == 2 else total**excess))
        step = surplus * total / slope
        width *= 1 - step
        if surplus * power <= tolerance or step <= 1e-15:
            break
    return width, total


@kernel(forceinline=True)
def _weigh_integer(gaps: ndarray, weights: ndarray, count: int, inverse: float, degree: int) -> tuple[float, float]:
    total = slope = 0.0
    for i in range(count):
        base = 1 + gaps[i] * inverse
        inside = base > 0
        base = square = base if inside else 0.0
        lower = 1.0 if inside else 0.0  # becomes base ** degree, by squaring
        for bit in range(5):
            lower *= square if degree >> bit & 1 else 1.0
            square *= square
        weights[i] = lower * base
        total += lower * base
        slope += lower
    return total, slope


@kernel()
def _weigh(gaps: ndarray, weights: ndarray, count: int, inverse: float, power: float) -> tuple[float, float]:
    # Two short loops overlap their iterations better than one long chain does.
    for i in range(count):
        ratio = gaps[i] * inverse
        weights[i] = log_near_one(1 + ratio, ratio) * (power - 1) if ratio > -1 else -math.inf
    total = slope = 0.0
    for i in range(count):
        lower = exp_nonpositive(weights[i])
        weight = lower * (1 + gaps[i] * inverse) if lower > 0 else 0.0
        weights[i] = weight
        total += weight
        slope += lower
    return total, slope


@kernel(reorder=False)
def _solve_steep(gaps: ndarray, weights: ndarray, excess: float) -> float:
    """Above alpha = 2: bracket the last token of the support, then solve for its probability."""
    inside, outside = 0.0, -math.inf
    probe = 0
    while True:
        # Any undecided gap serves as the pivot; a scattered choice halves the bracket on average.
        undecided = 0
        for gap in gaps:
            if outside < gap < inside:
                weights[undecided] = gap
                undecided += 1
        if undecided == 0:
            break
        probe += 2654435761
        pivot = weights[probe % undecided]
        mass = 0.0
        for gap in gaps:
            if gap > pivot and mass < 1:
                mass += (excess * (gap - pivot)) ** (1 / excess)
        inside, outside = (pivot, outside) if mass < 1 else (inside, pivot)

    least = total = 1.0
    for _ in range(MAX_STEPS):
        floor = least**excess
        total = slope = 0.0
        for i, gap in enumerate(gaps):
            weights[i] = least if gap == inside else 0.0
            if gap > inside:
                weights[i] = max((excess * (gap - inside) + floor) ** (1 / excess), least)
            if gap >= inside:
                total += weights[i]
                slope += (least / weights[i]) ** (excess - 1)
        step = (total - 1) / slope
        if total - 1 <= 1e-15 or step <= 1e-15 * least:
            break
        least = max(least - step, 1e-8 * least)
    return total
