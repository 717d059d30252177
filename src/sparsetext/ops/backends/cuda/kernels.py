"""Triton kernels over contiguous [rows, classes]. A program takes ROWS whole rows, so no result depends on timing."""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda.solver import STAGES, block_columns, load_logits, own_rows, solve, weigh

_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


@triton.jit(do_not_specialize=["rows"])
def probabilities(
    logits: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    power: tl.tensor,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    _, present, offsets = own_rows(rows, classes, ROWS)
    curve, total = solve(logits + offsets, present, classes, power, 1.0, POWER, ROWS, LANES, BLOCKS)
    inverse = 1 / total
    # Backwards, since the end of the row is the likeliest to be still in the cache.
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        weights = weigh(load_logits(logits + offsets + columns, inside), curve, POWER)[0]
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
    power: tl.tensor,
    scale: tl.tensor,
    OVERWRITE: tl.constexpr,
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
    curve, total = solve(starts, present, classes, power, scale, POWER, ROWS, LANES, BLOCKS)
    inverse = 1 / total
    tl.debug_barrier()  # every thread has read the target's logit before any overwrites it

    gap_sums = tl.full((ROWS, LANES), 0, tl.float32)
    counts = tl.full((ROWS, LANES), 0, tl.int32)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        weights, gaps, _ = weigh(load_logits(starts + columns, inside), curve, POWER)
        p = weights * inverse
        gap_sums += p * gaps
        counts += (p > 0).to(tl.int32)
        if OVERWRITE:
            tl.store(starts + columns, tl.where(columns == target, p - 1, p), inside)

    # On the support p^a = p_max^a + a * gap, which turns the entropy into this. 1 / alpha is power / (power + 1).
    mean_gap = tl.sum(gap_sums, 1, keep_dims=True) * scale
    value = (mean_gap + _level(total, power) * power) / (power + 1) - (true_logit - curve[0]) * scale
    tl.store(loss + row, tl.where(value < 0, 0.0, value), present)
    tl.store(support + row, tl.sum(counts, 1, keep_dims=True), present)
    tl.store(covered + row, weigh(true_logit, curve, POWER)[0] * inverse > 0, present)


@triton.jit
def _level(total: tl.tensor, power: tl.tensor) -> tl.tensor:
    """(1 - total ** -a) / a, by its series where the subtraction would cancel."""
    log_total = tl.log(total)
    exponent = log_total / power
    series = 1 - exponent / 12
    for order in tl.static_range(11, 1, -1):
        series = 1 - exponent * series / order
    return tl.where(exponent < 1, log_total * series, (1 - tl.exp(-exponent)) * power)


@triton.jit(do_not_specialize=["rows"])
def samples(
    logits: tl.tensor,
    uniform: tl.tensor,
    chosen: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    power: tl.tensor,
    SLOTS: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """Draws a block by its weight and then a token in it, so only one block is scanned. SLOTS >= BLOCKS."""
    row, present, offsets = own_rows(rows, classes, ROWS)
    starts = logits + offsets
    curve, total = solve(starts, present, classes, power, 1.0, POWER, ROWS, LANES, BLOCKS)
    block_weights = tl.full((ROWS, SLOTS), 0, tl.float32)
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        weight = tl.sum(weigh(load_logits(starts + columns, inside), curve, POWER)[0], 1, keep_dims=True)
        block_weights = tl.where(tl.arange(0, SLOTS)[None, :] == block, weight, block_weights)
    drawn_block, fraction = _invert(block_weights, tl.load(uniform + row, present, other=0), SLOTS)
    drawn_columns, drawn_inside = block_columns(drawn_block, present, classes, LANES)
    weights = weigh(load_logits(starts + drawn_columns, drawn_inside), curve, POWER)[0]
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
def jacobian_products(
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
    p = tl.load(distributions + offsets, inside, other=0)
    # log(p) downstream sends NaN or inf to tokens that cannot move.
    outside = p < _SMALLEST_NORMAL
    pushes = tl.where(outside, 0.0, tl.load(upstream + offsets, inside, other=0))
    return tl.where(outside, 0.0, tl.exp2(exponent * tl.log2(p))), pushes
