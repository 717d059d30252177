"""Triton kernels over contiguous [rows, classes]. A program takes ROWS whole rows, so no result depends on timing.

With FLOORMAX, `value` is the floor. Otherwise the mapping is entmax, and `value` is its power.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda import entmax, floormax
from sparsetext.ops.backends.cuda.tiles import STAGES, block_columns, load_logits, own_rows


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
    tops: tl.tensor,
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
    row, present, offsets = own_rows(rows, classes, ROWS)
    curve, total = _solve(logits + offsets, present, classes, value, scale, FLOORMAX, POWER, ROWS, LANES, BLOCKS)
    tl.store(tops + row, curve[0], present)
    inverse = 1 / total
    # Backwards, since the end of the row is the likeliest to be still in the cache.
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        weights = _weigh(load_logits(logits + offsets + columns, inside), curve, FLOORMAX, POWER)
        tl.store(result + offsets + columns, weights * inverse, inside)


@triton.jit(do_not_specialize=["rows"])
def thresholds(
    logits: tl.tensor,
    targets: tl.tensor,
    curves: tl.tensor,
    counts: tl.tensor,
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
    """Each row's total weight and curve, [rows, 6], and the length of its list."""
    row, present, offsets = own_rows(rows, classes, ROWS)
    curve, total = _solve(logits + offsets, present, classes, value, scale, FLOORMAX, POWER, ROWS, LANES, BLOCKS)
    tl.store(curves + row * 6, total, present)
    for part in tl.static_range(4 if FLOORMAX else 5):
        tl.store(curves + row * 6 + 1 + part, curve[part], present)
    target, listed = tl.load(targets + row, present), tl.full((ROWS, LANES), 0, tl.int32)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(BLOCKS - 1 - done, present, classes, LANES)
        p = _weigh(load_logits(logits + offsets + columns, inside), curve, FLOORMAX, POWER) / total
        listed += (inside & ((p > 0) | (columns == target))).to(tl.int32)
    tl.store(counts + row, tl.sum(listed, 1, keep_dims=True), present)


@triton.jit(do_not_specialize=["rows"])
def lists(
    logits: tl.tensor,
    targets: tl.tensor,
    curves: tl.tensor,
    firsts: tl.tensor,
    tokens: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """Write what `thresholds` counted, from each row's first entry on, and never past the next row's."""
    row, present, offsets = own_rows(rows, classes, ROWS)
    own = curves + row * 6
    total, top, second = tl.load(own, present), tl.load(own + 1, present), tl.load(own + 2, present)
    curve = top, second, tl.load(own + 3, present), tl.load(own + 4, present), tl.load(own + 5, present)
    target, at, end = (
        tl.load(targets + row, present),
        tl.load(firsts + row, present),
        tl.load(firsts + row + 1, present),
    )
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        p = _weigh(load_logits(logits + offsets + columns, inside), curve, FLOORMAX, POWER) / total
        is_listed = inside & ((p > 0) | (columns == target))
        entries = at + tl.cumsum(is_listed.to(tl.int32), 1) - 1
        tl.store(tokens + entries, columns, is_listed & (entries < end))
        tl.store(result + entries, p, is_listed & (entries < end))
        at = tl.max(entries, 1, keep_dims=True) + 1


@triton.jit(do_not_specialize=["bags"])
def add_rows(
    into: tl.tensor,
    source: tl.tensor,
    starts: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    bags: tl.tensor,
    width: tl.tensor,
    BAGS: tl.constexpr,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """As `portable.products.add_rows`. A program sums STEP rows at a time, for its own part of `into`."""
    bag = tl.program_id(0).to(tl.int64) * BAGS + tl.arange(0, BAGS)[:, None, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    first, end = tl.load(starts + bag, bag < bags, other=0), tl.load(starts + bag + 1, bag < bags, other=0)
    entries, sums = first + tl.arange(0, STEP)[None, :, None], tl.full((BAGS, STEP, COLUMNS), 0, tl.float32)
    while tl.max(end - entries) > 0:
        row, factor = (
            tl.load(rows + entries, entries < end, other=0),
            tl.load(factors + entries, entries < end, other=0),
        )
        values = tl.load(source + row * width + columns, (entries < end) & (columns < width), other=0)
        sums += values.to(tl.float32) * factor.to(tl.float32)
        entries += STEP
    places, is_changed = into + bag * width + columns, (first < end) & (columns < width)
    tl.store(places, tl.load(places, is_changed) + tl.sum(sums, 1, keep_dims=True), is_changed)
