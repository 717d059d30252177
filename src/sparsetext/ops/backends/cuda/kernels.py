"""Triton kernels over contiguous [rows, classes]. A program takes ROWS whole rows, so no result depends on timing.

With FLOORMAX, `value` is the floor. Otherwise the mapping is entmax, and `value` is its power.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda import entmax, floormax
from sparsetext.ops.backends.cuda.tiles import STAGES, block_columns, load_logits, own_rows

_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


@triton.jit
def _solve(
    starts: tl.tensor,
    present: tl.tensor,
    classes: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    if FLOORMAX:
        curve, total = floormax.solve(starts, present, classes, value, scale, ROWS, LANES, BLOCKS)
    else:
        curve, total = entmax.solve(starts, present, classes, value, scale, POWER, ROWS, LANES, BLOCKS)
    return curve, total


@triton.jit
def _weigh(logits: tl.tensor, curve: tl.tuple, FLOORMAX: tl.constexpr, POWER: tl.constexpr) -> tl.tensor:
    return floormax.weigh(logits, curve) if FLOORMAX else entmax.weigh(logits, curve, POWER)[0]


@triton.jit(do_not_specialize=["rows"])
def probabilities(
    logits: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    _, present, offsets = own_rows(rows, classes, ROWS)
    curve, total = _solve(logits + offsets, present, classes, value, scale, FLOORMAX, POWER, ROWS, LANES, BLOCKS)
    inverse = 1 / total
    # Backwards, since the end of the row is the likeliest to be still in the cache.
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        weights = _weigh(load_logits(logits + offsets + columns, inside), curve, FLOORMAX, POWER)
        tl.store(result + offsets + columns, weights * inverse, inside)


@triton.jit(do_not_specialize=["rows"])
def losses(
    logits: tl.tensor,
    targets: tl.tensor,
    loss: tl.tensor,
    support: tl.tensor,
    covered: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
    OVERWRITE: tl.constexpr,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """With OVERWRITE, the logits become p - e_y."""
    row, present, offsets = own_rows(rows, classes, ROWS)
    starts = logits + offsets
    target = tl.load(targets + row, present, other=0).to(tl.int32)
    true_logit = load_logits(starts + target, present)
    curve, total = _solve(starts, present, classes, value, scale, FLOORMAX, POWER, ROWS, LANES, BLOCKS)
    inverse = 1 / total
    tl.debug_barrier()  # every thread has read the target's logit before any overwrites it

    sums = tl.full((ROWS, LANES), 0, tl.float32)
    counts = tl.full((ROWS, LANES), 0, tl.int32)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        if FLOORMAX:
            p = floormax.weigh(load_logits(starts + columns, inside), curve) * inverse
            sums += tl.minimum(p, value)
        else:
            weights, gaps, _ = entmax.weigh(load_logits(starts + columns, inside), curve, POWER)
            p = weights * inverse
            sums += p * gaps
        counts += (p > 0).to(tl.int32)
        if OVERWRITE:
            tl.store(starts + columns, tl.where(columns == target, p - 1, p), inside)

    summed = tl.sum(sums, 1, keep_dims=True)
    potential = tl.log(total) + (value - summed) if FLOORMAX else entmax.potential(summed * scale, total, value)
    result = potential - (true_logit - curve[0]) * scale
    tl.store(loss + row, tl.where(result < 0, 0.0, result), present)
    tl.store(support + row, tl.sum(counts, 1, keep_dims=True), present)
    tl.store(covered + row, _weigh(true_logit, curve, FLOORMAX, POWER) * inverse > 0, present)


@triton.jit(do_not_specialize=["rows"])
def samples(
    logits: tl.tensor,
    uniform: tl.tensor,
    chosen: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
    SLOTS: tl.constexpr,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """Draws a block by its weight and then a token in it, so only one block is scanned. SLOTS >= BLOCKS."""
    row, present, offsets = own_rows(rows, classes, ROWS)
    starts = logits + offsets
    curve, total = _solve(starts, present, classes, value, scale, FLOORMAX, POWER, ROWS, LANES, BLOCKS)
    block_weights = tl.full((ROWS, SLOTS), 0, tl.float32)
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        weight = tl.sum(_weigh(load_logits(starts + columns, inside), curve, FLOORMAX, POWER), 1, keep_dims=True)
        block_weights = tl.where(tl.arange(0, SLOTS)[None, :] == block, weight, block_weights)
    drawn_block, fraction = _invert(block_weights, tl.load(uniform + row, present, other=0), SLOTS)
    drawn_columns, drawn_inside = block_columns(drawn_block, present, classes, LANES)
    weights = _weigh(load_logits(starts + drawn_columns, drawn_inside), curve, FLOORMAX, POWER)
    lane = _invert(weights, fraction, LANES)[0]
    tl.store(chosen + row, tl.where(total > 0, drawn_block * LANES + lane, -1), present)


@triton.jit
def _invert(weights: tl.tensor, fraction: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """The entry where the running sum reaches `fraction` of the whole, and how far into that entry."""
    index = tl.arange(0, SIZE)[None, :]
    wide = weights.to(tl.float64)
    # A parallel scan can drift upwards across zeros, so those are ruled out explicitly.
    running = tl.where(weights > 0, tl.cumsum(wide, 1), -1.0)
    goal = fraction * tl.max(running, 1, keep_dims=True)
    found = tl.min(tl.where((weights > 0) & (running >= goal), index, SIZE), 1, keep_dims=True)
    beyond = tl.sum(tl.where(index == found, running - goal, 0.0), 1, keep_dims=True)
    return found, 1 - beyond / tl.sum(tl.where(index == found, wide, 0.0), 1, keep_dims=True)


@triton.jit(do_not_specialize=["rows"])
def entmax_jacobian_products(
    distributions: tl.tensor,
    upstream: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    exponent: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """For alpha <= 2, where the slopes p ** exponent, with exponent = 2 - alpha, are at most 1."""
    _, present, offsets = own_rows(rows, classes, ROWS)
    slope_sums = tl.full((ROWS, LANES), 0, tl.float32)
    push_sums = slope_sums
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        slopes, pushes = _slopes_and_pushes(distributions, upstream, offsets + columns, inside, exponent)
        slope_sums += slopes
        push_sums += slopes * pushes
    mean = tl.sum(push_sums, 1, keep_dims=True) / tl.sum(slope_sums, 1, keep_dims=True)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        slopes, pushes = _slopes_and_pushes(distributions, upstream, offsets + columns, inside, exponent)
        tl.store(result + offsets + columns, slopes * (pushes - mean), inside)


@triton.jit
def _slopes_and_pushes(
    distributions: tl.tensor, upstream: tl.tensor, offsets: tl.tensor, inside: tl.tensor, exponent: tl.tensor
) -> tl.tuple:
    p, pushes = _kept_and_pushes(distributions, upstream, offsets, inside)
    return tl.where(p == 0, 0.0, tl.exp2(exponent * tl.log2(p))), pushes


@triton.jit
def _kept_and_pushes(distributions: tl.tensor, upstream: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tuple:
    p = tl.load(distributions + offsets, inside, other=0)
    # log(p) downstream sends NaN or inf to tokens that cannot move.
    outside = p < _SMALLEST_NORMAL
    return tl.where(outside, 0.0, p), tl.where(outside, 0.0, tl.load(upstream + offsets, inside, other=0))


@triton.jit(do_not_specialize=["rows"])
def floormax_jacobian_products(
    distributions: tl.tensor,
    upstream: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    floor: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    _, present, offsets = own_rows(rows, classes, ROWS)
    masses = tl.full((ROWS, LANES), 0, tl.float32)
    push_sums, tie_pushes, tie_counts = masses, masses, masses
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        p, pushes = _kept_and_pushes(distributions, upstream, offsets + columns, inside)
        masses += tl.where(p < floor, 0.0, p)
        push_sums += tl.where(p < floor, 0.0, p * pushes)
        tie_pushes += tl.where(p < floor, pushes, 0.0)
        tie_counts += ((p > 0) & (p < floor)).to(tl.float32)
    mass, weighted = tl.sum(masses, 1, keep_dims=True), tl.sum(push_sums, 1, keep_dims=True)
    ties = tl.sum(tie_counts, 1, keep_dims=True)
    pivot = tl.where(ties > 0, tl.sum(tie_pushes, 1, keep_dims=True) / ties, weighted / mass)
    absorbed = (pivot * mass - weighted) / tl.maximum(ties, 1.0)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        p, pushes = _kept_and_pushes(distributions, upstream, offsets + columns, inside)
        tl.store(result + offsets + columns, tl.where((p > 0) & (p < floor), absorbed, p * (pushes - pivot)), inside)
