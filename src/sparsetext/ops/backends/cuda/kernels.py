"""Triton kernels over contiguous [rows, classes]. A program takes ROWS whole rows, so no result depends on timing.

With FLOORMAX, `value` is the floor. Otherwise the mapping is entmax, and `value` is its power.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda import entmax, floormax
from sparsetext.ops.backends.cuda.tiles import STAGES, load_block, tile_of


@triton.jit
def _solve(
    tile: tl.tuple,
    value: tl.tensor,
    scale: tl.tensor,
    FLOORMAX: tl.constexpr,
    POWER: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    return floormax.solve(tile, value, scale, BLOCKS) if FLOORMAX else entmax.solve(tile, value, scale, POWER, BLOCKS)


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
    row, present, tile = tile_of(logits, rows, classes, ROWS, LANES)
    curve, total = _solve(tile, value, scale, FLOORMAX, POWER, BLOCKS)
    tl.store(tops + row, curve[0], present)
    inverse = 1 / total
    # Backwards, since the end of the row is the likeliest to be still in the cache.
    for done in tl.range(BLOCKS, num_stages=STAGES):
        values, columns, inside = load_block(tile, BLOCKS - 1 - done)
        tl.store(result + row * classes + columns, _weigh(values, curve, FLOORMAX, POWER) * inverse, inside)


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
    row, present, tile = tile_of(logits, rows, classes, ROWS, LANES)
    curve, total = _solve(tile, value, scale, FLOORMAX, POWER, BLOCKS)
    tl.store(curves + row * 6, total, present)
    for part in tl.static_range(4 if FLOORMAX else 5):
        tl.store(curves + row * 6 + 1 + part, curve[part], present)
    target = tl.load(targets + row, present)
    listed = tl.full((ROWS, LANES), 0, tl.int32)
    for done in tl.range(BLOCKS, num_stages=STAGES):
        values, columns, inside = load_block(tile, BLOCKS - 1 - done)
        p = _weigh(values, curve, FLOORMAX, POWER) / total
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
    row, present, tile = tile_of(logits, rows, classes, ROWS, LANES)
    stored = curves + row * 6
    total, top, second = tl.load(stored, present), tl.load(stored + 1, present), tl.load(stored + 2, present)
    curve = top, second, tl.load(stored + 3, present), tl.load(stored + 4, present), tl.load(stored + 5, present)
    target = tl.load(targets + row, present)
    at, end = tl.load(firsts + row, present), tl.load(firsts + row + 1, present)
    for block in tl.range(BLOCKS, num_stages=STAGES):
        values, columns, inside = load_block(tile, block)
        p = _weigh(values, curve, FLOORMAX, POWER) / total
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
    entries = first + tl.arange(0, STEP)[None, :, None]
    sums = tl.full((BAGS, STEP, COLUMNS), 0, tl.float32)
    while tl.max(end - entries) > 0:
        row = tl.load(rows + entries, entries < end, other=0)
        factor = tl.load(factors + entries, entries < end, other=0)
        values = tl.load(source + row * width + columns, (entries < end) & (columns < width), other=0)
        sums += values.to(tl.float32) * factor.to(tl.float32)
        entries += STEP
    places = into + bag * width + columns
    is_changed = (first < end) & (columns < width)
    tl.store(places, tl.load(places, is_changed) + tl.sum(sums, 1, keep_dims=True), is_changed)
