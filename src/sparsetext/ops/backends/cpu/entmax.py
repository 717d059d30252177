"""Entmax of one row for alpha <= 2, as indices and values. The mathematics is that of `portable/entmax.py`."""

import math

import numpy as np
from numpy import ndarray

from sparsetext.ops.backends.cpu.candidates import VECTOR, Scratch, gather
from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import exp_nonpositive, log_near_one
from sparsetext.ops.backends.portable.entmax import MAX_STEPS, MIN_EXCESS

_MAX_INTEGER_POWER = 32


@kernel(forceinline=True)
def solve(row: ndarray, top: float, alpha: float, scale: float, scratch: Scratch) -> tuple[int, float]:
    lanes, _, gaps, weights = scratch
    excess = max(alpha - 1, MIN_EXCESS)
    width = 1 / excess
    if len(lanes):
        count = gather(lanes, top, width, scale, scratch)
        width = _newton(gaps, weights, count, excess, width, 0.05)[0]
    count = gather(row, top, width, scale, scratch)
    return count, _newton(gaps, weights, count, excess, width, np.finfo(row.dtype).eps)[1]


@kernel(forceinline=True)
def jacobian_product(p: ndarray, upstream: ndarray, alpha: float, slopes: ndarray) -> None:
    """The slopes p ** (2 - alpha) are at most 1. The result replaces them."""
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
    for i in range(VECTOR):
        gaps[count + i] = -math.inf
    count += -count % VECTOR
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
