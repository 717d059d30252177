"""The entmax threshold of a tile of rows, for alpha <= 2, in float32. The mathematics is that of `portable/entmax.py`.

With gaps x = z - max(z), a token's weight is max(0, 1 + x * steepness) ** power, where power = 1 / (alpha - 1) and
the steepness is the inverse of the distance from the best logit to the threshold. The steepness is kept as a sum,
`coarse + fine`: the last steps are too small to show in one float32, but thousands of tokens at the threshold multiply
them.

POWER is the power where that is a small integer, and otherwise 0.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda.tiles import INF, STAGES, best_of_lanes, load_block, zeros_by_lane
from sparsetext.ops.backends.portable.entmax import MAX_STEPS

_LOG2_E = tl.constexpr(1.4426950408889634)
_MAX_STEPS = tl.constexpr(MAX_STEPS)
_LARGEST_FINE_STEP = tl.constexpr(2.0**-15)


@triton.jit
def weigh(logits: tl.tensor, curve: tl.tuple, POWER: tl.constexpr) -> tl.tuple:
    """Each token's weight, its finite gap, and the weight's derivative in the steepness divided by the power."""
    top, lowest_gap, power, coarse, fine = curve
    gaps = tl.maximum(logits - top, lowest_gap)
    # Explicit fused operations round alike in every pass, which the total relies on.
    bases = tl.maximum(tl.fma(gaps, fine, tl.fma(gaps, coarse, 1.0)), 0.0)
    if POWER == 0:
        # Adding back what rounding took from the base makes this log1p, which a large power needs.
        logs = tl.log(bases) + (gaps * (coarse + fine) - (bases - 1))
        slopes = tl.exp2(logs * ((power - 1) * _LOG2_E))
    elif POWER == 1:
        slopes = (bases > 0).to(tl.float32)
    else:
        slopes = bases
        for _ in tl.static_range(POWER - 2):
            slopes = slopes * bases
    return slopes * bases, gaps, slopes * gaps


@triton.jit
def solve(tile: tl.tuple, power: tl.tensor, scale: tl.tensor, POWER: tl.constexpr, BLOCKS: tl.constexpr) -> tl.tuple:
    """The curve to `weigh` the rows with, and their total weights: NaN for an invalid row."""
    top, first, second, third = best_of_lanes(tile, BLOCKS)
    valid = tl.abs(top) < INF
    flattest = scale / power
    zero = tl.full(top.shape, 0, tl.float32)
    lowest_gap = zero - 2 / flattest
    coarse, fine, total = zero + flattest, zero, zero

    # Any subset that holds the best logit bounds the steepness from below. This one costs no reading.
    moving = valid
    steps = 0
    while (tl.max(moving.to(tl.int32)) > 0) & (steps < _MAX_STEPS):
        weights, _, drifts = weigh(first, (top, lowest_gap, power, coarse, fine), POWER)
        if BLOCKS > 1:
            weights_2, _, drifts_2 = weigh(second, (top, lowest_gap, power, coarse, fine), POWER)
            weights_3, _, drifts_3 = weigh(third, (top, lowest_gap, power, coarse, fine), POWER)
            weights += weights_2 + weights_3
            drifts += drifts_2 + drifts_3
        coarse, fine, total, moving = _newton_step(weights, drifts, power, flattest, coarse, fine, total, moving)
        steps += 1

    if BLOCKS > 3:
        # A lane can hide more of the support only if its third best is inside. Other rows are already solved.
        weakest, _, _ = weigh(tl.max(third, 1, keep_dims=True), (top, lowest_gap, power, coarse, fine), POWER)
        moving = valid & (weakest > 0)
        steps = 0
        while (tl.max(moving.to(tl.int32)) > 0) & (steps < _MAX_STEPS):
            weights, drifts = _sums_of_lanes(tile, (top, lowest_gap, power, coarse, fine), POWER, BLOCKS)
            coarse, fine, total, moving = _newton_step(weights, drifts, power, flattest, coarse, fine, total, moving)
            steps += 1
    return (top, lowest_gap, power, coarse, fine), tl.where(valid, total, float("nan"))


@triton.jit
def _sums_of_lanes(tile: tl.tuple, curve: tl.tuple, POWER: tl.constexpr, BLOCKS: tl.constexpr) -> tl.tuple:
    weight_sums, drift_sums = zeros_by_lane(tile), zeros_by_lane(tile)
    for block in tl.range(BLOCKS, num_stages=STAGES):
        weights, _, drifts = weigh(load_block(tile, block)[0], curve, POWER)
        weight_sums += weights
        drift_sums += drifts
    return weight_sums, drift_sums


@triton.jit
def _newton_step(
    weights: tl.tensor,
    drifts: tl.tensor,
    power: tl.tensor,
    flattest: tl.tensor,
    coarse: tl.tensor,
    fine: tl.tensor,
    total: tl.tensor,
    moving: tl.tensor,
) -> tl.tuple:
    """Steepen the `moving` rows. The total is carried across the step to first order, which saves a pass to check."""
    steepness = coarse + fine
    weight = tl.sum(weights, 1, keep_dims=True)
    drift = tl.sum(drifts, 1, keep_dims=True)
    balance = steepness / flattest * tl.exp2(-tl.log2(weight) / power)  # 1 at the root
    step = steepness * (1 - balance) * weight / (balance * weight - drift * steepness)
    large = step > _LARGEST_FINE_STEP * steepness
    # A large step stops just short, so that rounding cannot carry it past the root.
    next_coarse = tl.where(large, (steepness + step) * (1 - 1e-6), coarse)
    next_fine = tl.where(large, 0.0, fine + step)
    # From the fourth power on, weights leave the threshold so smoothly that first order serves for a longer step.
    unsettled = (1 - balance > tl.where(power >= 4, 1e-5, 5e-7)) & (large | (next_fine != fine))
    return (
        tl.where(moving, next_coarse, coarse),
        tl.where(moving, next_fine, fine),
        tl.where(moving, tl.maximum(weight + power * step * drift, 1.0), total),
        moving & unsettled,
    )
