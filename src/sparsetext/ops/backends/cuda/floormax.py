"""The floormax edge of a tile of rows, in float32. The mathematics and its words are those of `portable/floormax.py`.

The search is that of `cpu/floormax.py`. Cuts are made in the logits themselves, as float32 gaps would round
neighbours into ties.
"""

import triton
import triton.language as tl

from sparsetext.ops.backends.cuda.tiles import INF, STAGES, best_of_lanes, load_block, zeros_by_lane

_GUESSES = tl.constexpr(6)  # after these, the search only halves its bracket
_MAX_STEPS = tl.constexpr(300)  # a guard: halving exhausts float32 sooner


@triton.jit
def weigh(logits: tl.tensor, curve: tl.tuple) -> tl.tensor:
    top, scale, edge, share = curve[0], curve[1], curve[2], curve[3]
    return tl.where(logits > edge, tl.exp((logits - top) * scale), tl.where(logits == edge, share, 0.0))


@triton.jit
def solve(tile: tl.tuple, floor: tl.tensor, scale: tl.tensor, BLOCKS: tl.constexpr) -> tl.tuple:
    """The curve to `weigh` the rows with, and their total weights: NaN for an invalid row."""
    top, first, second, third = best_of_lanes(tile, BLOCKS)
    valid = tl.abs(top) < INF
    source = tile, first, second, third
    settings = top, scale, floor
    low = top + (tl.log(floor) - 1) / scale
    # What does not fit among the lanes' best does not fit in the row either. These cost no reading.
    cut, mass, edge, ties = _find_edge(source, settings, low, low, valid, False, BLOCKS)
    if BLOCKS > 3:
        weakest = tl.max(third, 1, keep_dims=True)
        low = tl.maximum(low, edge)
        if tl.max((valid & (weakest >= low) & (weakest > -INF)).to(tl.int32)) > 0:  # a lane may hide more
            cut, mass, edge, ties = _find_edge(source, settings, cut, low, valid, True, BLOCKS)
    edge_weight = tl.exp((edge - top) * scale)
    total = tl.where(edge_weight > floor * mass, edge_weight / floor, mass)
    share = tl.maximum(total - mass, 0.0) / tl.maximum(ties, 1.0)
    return (top, scale, edge, share), tl.where(valid, total, float("nan"))


@triton.jit
def _find_edge(
    source: tl.tuple,
    settings: tl.tuple,
    cut: tl.tensor,
    low: tl.tensor,
    moving: tl.tensor,
    WHOLE_ROW: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The last cut, the mass above it, the edge, and how many tokens tie there."""
    top, scale, floor = settings
    mass = tl.full(top.shape, 0, tl.float32)
    high, edge, ties = mass + INF, mass - INF, mass
    steps = 0
    while (tl.max(moving.to(tl.int32)) > 0) & (steps < _MAX_STEPS):
        mass, least, edge, ties = _survey(source, settings, cut, WHOLE_ROW, BLOCKS)
        edge_weight = tl.exp((edge - top) * scale)
        too_low = (least < high) & (tl.exp((least - top) * scale) < floor * mass)
        too_high = (edge > low) & (edge_weight >= floor * (mass + ties * edge_weight))
        moving = moving & (too_low | too_high)
        high = tl.where(too_low, high, tl.where(too_high, edge, high))
        low = tl.where(too_low, least, low)
        guess = top + tl.log(floor * mass) / scale
        middle = low / 2 + high / 2
        usable = (low < guess) & (guess <= high) & (steps < _GUESSES)
        cut = tl.where(moving, tl.where(usable, guess, tl.where(middle > low, middle, high)), cut)
        steps += 1
    return cut, mass, edge, ties


@triton.jit
def _survey(
    source: tl.tuple, settings: tl.tuple, cut: tl.tensor, WHOLE_ROW: tl.constexpr, BLOCKS: tl.constexpr
) -> tl.tuple:
    """The mass from the cut up, the nearest logits above and below it, and how many tie with the latter."""
    tile, first, second, third = source
    masses = zeros_by_lane(tile)
    leasts, edges, ties = masses + INF, masses - INF, masses
    if WHOLE_ROW:
        for block in tl.range(BLOCKS, num_stages=STAGES):
            masses, leasts, edges, ties = _tally(
                load_block(tile, block)[0], settings, cut, (masses, leasts, edges, ties)
            )
    else:
        masses, leasts, edges, ties = _tally(first, settings, cut, (masses, leasts, edges, ties))
        if BLOCKS > 1:
            masses, leasts, edges, ties = _tally(second, settings, cut, (masses, leasts, edges, ties))
            masses, leasts, edges, ties = _tally(third, settings, cut, (masses, leasts, edges, ties))
    edge = tl.max(edges, 1, keep_dims=True)
    tied = tl.sum(tl.where(edges == edge, ties, 0.0), 1, keep_dims=True)
    return tl.sum(masses, 1, keep_dims=True), tl.min(leasts, 1, keep_dims=True), edge, tied


@triton.jit
def _tally(logits: tl.tensor, settings: tl.tuple, cut: tl.tensor, lanes: tl.tuple) -> tl.tuple:
    top, scale, _ = settings
    masses, leasts, edges, ties = lanes
    above = logits >= cut
    below = tl.where(above, -INF, logits)
    return (
        masses + tl.where(above, tl.exp((logits - top) * scale), 0.0),
        tl.minimum(leasts, tl.where(above, logits, INF)),
        tl.maximum(edges, below),
        tl.where(below > edges, 1.0, ties + (below == edges).to(tl.float32)),
    )
