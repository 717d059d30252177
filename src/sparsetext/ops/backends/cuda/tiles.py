"""How a program reads its tile of rows: each row as BLOCKS blocks of LANES logits. A whole row's value is [ROWS, 1]."""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
STAGES = tl.constexpr(3)  # blocks in flight: too few programs fit on a multiprocessor to hide the latency of one


@triton.jit
def tile_of(
    logits: tl.tensor, rows: tl.tensor, classes: tl.tensor, ROWS: tl.constexpr, LANES: tl.constexpr
) -> tl.tuple:
    """This program's row numbers, which of them exist, and all that it takes to read them."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, row < rows, (logits + row * classes, row < rows, classes, tl.arange(0, LANES)[None, :])


@triton.jit
def load_block(tile: tl.tuple, block: tl.tensor) -> tl.tuple:
    """Its logits, their columns, and which of them exist."""
    starts, present, classes, lanes = tile
    columns = block * lanes.shape[1] + lanes
    inside = present & (columns < classes)
    return tl.load(starts + columns, inside, other=-INF).to(tl.float32), columns, inside


@triton.jit
def zeros_by_lane(tile: tl.tuple) -> tl.tensor:
    return tl.full((tile[1].shape[0], tile[3].shape[1]), 0, tl.float32)


@triton.jit
def best_of_lanes(tile: tl.tuple, BLOCKS: tl.constexpr) -> tl.tuple:
    """The row's best logit, which is infinite if it holds a NaN, and the three largest of each lane."""
    first = zeros_by_lane(tile) - INF
    second, third = first, first
    for block in tl.range(BLOCKS, num_stages=STAGES):
        logits = load_block(tile, block)[0]
        third = tl.maximum(third, tl.minimum(second, logits))
        second = tl.maximum(second, tl.minimum(first, logits))
        first = tl.maximum(first, logits, propagate_nan=tl.PropagateNan.ALL)
    return tl.max(tl.where(first == first, first, INF), 1, keep_dims=True), first, second, third
