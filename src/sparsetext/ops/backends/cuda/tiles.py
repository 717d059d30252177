"""How a program reads its tile of rows: each row as BLOCKS blocks of LANES logits. A whole row's value is [ROWS, 1]."""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
STAGES = tl.constexpr(3)  # blocks in flight: too few programs fit on a multiprocessor to hide the latency of one


@triton.jit
def own_rows(rows: tl.tensor, classes: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """This program's row numbers, which of them exist, and where each starts."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, row < rows, row * classes


@triton.jit
def block_columns(block: tl.tensor, present: tl.tensor, classes: tl.tensor, LANES: tl.constexpr) -> tl.tuple:
    columns = block * LANES + tl.arange(0, LANES)[None, :]
    return columns, present & (columns < classes)


@triton.jit
def load_logits(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, inside, other=-INF).to(tl.float32)


@triton.jit
def best_of_lanes(
    starts: tl.tensor,
    present: tl.tensor,
    classes: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The row's best logit, which is infinite if it holds a NaN, and the three largest of each lane."""
    first = tl.full((ROWS, LANES), -INF, tl.float32)
    second, third = first, first
    for block in tl.range(BLOCKS, num_stages=STAGES):
        columns, inside = block_columns(block, present, classes, LANES)
        logits = load_logits(starts + columns, inside)
        third = tl.maximum(third, tl.minimum(second, logits))
        second = tl.maximum(second, tl.minimum(first, logits))
        first = tl.maximum(first, logits, propagate_nan=tl.PropagateNan.ALL)
    return tl.max(tl.where(first == first, first, INF), 1, keep_dims=True), first, second, third
