"""The floormax edge of a tile of rows, in float32. The mathematics and its words are those of `portable/floormax.py`.

The search is that of `cpu/floormax.py`. Cuts are made in the logits themselves, as float32 gaps would round
neighbours into ties.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda.tiles import INF, STAGES, best_of_lanes, block_columns, load_logits

_GUESSES = tl.constexpr(6)  # after these, the search only halves its bracket
_MAX_STEPS = tl.constexpr(300)  # a guard: halving exhausts float32 sooner


@triton.jit
def weigh(logits: tl.tensor, curve: tl.tuple) -> tl.tensor:
    top, scale, edge, share = curve[0], curve[1], curve[2], curve[3]
    return tl.where(logits > edge, tl.exp((logits - top) * scale), tl.where(logits == edge, share, 0.0))


@triton.jit
def solve(
    starts: tl.tensor,
    present: tl.tensor,
    classes: tl.tensor,
    floor: tl.tensor,
    scale: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The curve to `weigh` the rows with, and their total weights: NaN for an invalid row."""
    top, first, second, third = best_of_lanes(starts, present, classes, ROWS, LANES, BLOCKS)
    valid = tl.abs(top) < INF
    source, law = (starts, present, classes, first, second, third), (top, scale, floor)
    low = top + (tl.log(floor) - 1) / scale
    # What does not fit among the lanes' best does not fit in the row either. These cost no reading.
    cut, mass, edge, ties = _find_edge(source, law, low, low, valid, False, ROWS, LANES, BLOCKS)
    if BLOCKS > 3:
        weakest = tl.max(third, 1, keep_dims=True)
        low = tl.maximum(low, edge)
        if tl.max((valid & (weakest >= low) & (weakest > -INF)).to(tl.int32)) > 0:  # a lane may hide more
            cut, mass, edge, ties = _find_edge(source, law, cut, low, valid, True, ROWS, LANES, BLOCKS)
    edge_weight = tl.exp((edge - top) * scale)
    total = tl.where(edge_weight > floor * mass, edge_weight / floor, mass)
    share = tl.maximum(total - mass, 0.0) / tl.maximum(ties, 1.0)
    return (top, scale, edge, share), tl.where(valid, total, float("nan"))


@triton.jit
def _find_edge(
    source: tl.tuple,
    law: tl.tuple,
    cut: tl.tensor,
    low: tl.tensor,
    moving: tl.tensor,
    WHOLE_ROW: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The last cut, the mass above it, the edge, and how many tokens tie there."""
    top, scale, floor = law
    mass = tl.full((ROWS, 1), 0, tl.float32)
    high, edge, ties = mass + INF, mass - INF, mass
    steps = 0
    while (tl.max(moving.to(tl.int32)) > 0) & (steps < _MAX_STEPS):
        mass, least, edge, ties = _survey(source, law, cut, WHOLE_ROW, ROWS, LANES, BLOCKS)
        edge_weight = tl.exp((edge - top) * scale)
        too_low = (least < high) & (tl.exp((least - top) * scale) < floor * mass)
        too_high = (edge > low) & (edge_weight >= floor * (mass + ties * edge_weight))
        moving = moving & (too_low | too_high)
        high = tl.where(too_low, high, tl.where(too_high, edge, high))
        low = tl.where(too_low, least, low)
        guess, middle = top + tl.log(floor * mass) / scale, low / 2 + high / 2
        usable = (low < guess) & (guess <= high) & (steps < _GUESSES)
        cut = tl.where(moving, tl.where(usable, guess, tl.where(middle > low, middle, high)), cut)
        steps += 1
    return cut, mass, edge, ties


@triton.jit
def _survey(
    source: tl.tuple,
    law: tl.tuple,
    cut: tl.tensor,
    WHOLE_ROW: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The mass from the cut up, the nearest logits above and below it, and how many tie with the latter."""
    starts, present, classes, first, second, third = source
    masses = tl.full((ROWS, LANES), 0, tl.float32)
    leasts, edges, ties = masses + INF, masses - INF, masses
    if WHOLE_ROW:
        for block in tl.range(BLOCKS, num_stages=STAGES):
            columns, inside = block_columns(block, present, classes, LANES)
            logits = load_logits(starts + columns, inside)
            masses, leasts, edges, ties = _tally(logits, law, cut, (masses, leasts, edges, ties))
    else:
        masses, leasts, edges, ties = _tally(first, law, cut, (masses, leasts, edges, ties))
        if BLOCKS > 1:
            masses, leasts, edges, ties = _tally(second, law, cut, (masses, leasts, edges, ties))
            masses, leasts, edges, ties = _tally(third, law, cut, (masses, leasts, edges, ties))
    edge = tl.max(edges, 1, keep_dims=True)
    tied = tl.sum(tl.where(edges == edge, ties, 0.0), 1, keep_dims=True)
    return tl.sum(masses, 1, keep_dims=True), tl.min(leasts, 1, keep_dims=True), edge, tied


@triton.jit
def _tally(logits: tl.tensor, law: tl.tuple, cut: tl.tensor, lanes: tl.tuple) -> tl.tuple:
    top, scale, _ = law
    masses, leasts, edges, ties = lanes
    above = logits >= cut
    below = tl.where(above, -INF, logits)
    return (
        masses + tl.where(above, tl.exp((logits - top) * scale), 0.0),
        tl.minimum(leasts, tl.where(above, logits, INF)),
        tl.maximum(edges, below),
        tl.where(below > edges, 1.0, ties + (below == edges).to(tl.float32)),
    )
