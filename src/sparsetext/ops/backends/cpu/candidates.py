"""The few tokens of a row that can be in its support.

The row is read twice in its own type. Only the candidates that survive pruning are solved, and those in float64.
"""

import numpy as np
from numpy import ndarray

from sparsetext.ops.backends.cpu.jit import kernel
from sparsetext.ops.backends.cpu.vector import MASK_BITS, bit_count, load, lowest_bit, mask_at_least
from sparsetext.ops.backends.portable.candidates import LANE_DEPTH, MIN_LANES

VECTOR = 8

# Lane maxima, then for each candidate: its column, its gap to the best logit and its unnormalised probability.
Scratch = tuple[ndarray, ndarray, ndarray, ndarray]


@kernel()
def new_scratch(logits: ndarray) -> Scratch:
    """A short row gets no lanes, as pruning would not pay."""
    classes = logits.shape[1]
    lanes = np.empty(classes // LANE_DEPTH if classes >= MIN_LANES * LANE_DEPTH else 0, logits.dtype)
    return lanes, np.empty(classes + VECTOR, np.uint32), np.empty(classes + VECTOR), np.empty(classes + VECTOR)


@kernel(forceinline=True)
def best_logit(row: ndarray, lanes: ndarray) -> float:
    """It fills in the lanes on the way."""
    if len(lanes) == 0:
        return _maximum(row)
    _fold_maxima(row, lanes)
    return _maximum(lanes)


@kernel()
def _fold_maxima(row: ndarray, lanes: ndarray) -> None:
    lanes[:] = -np.inf
    for start in range(0, len(row), len(lanes)):
        segment = row[start : start + len(lanes)]
        for i in range(len(segment)):
            value, best = segment[i], lanes[i]
            lanes[i] = value if (value > best) | (value != value) else best


@kernel()  # inlined, its loop is not vectorised
def _maximum(values: ndarray) -> float:
    """The largest value, or NaN. Integer maxima vectorise where floating ones do not, so compare the bits."""
    sign_free = np.int64(np.iinfo(np.int64).max)
    best = np.int64(np.iinfo(np.int64).min)
    for i in range(len(values)):
        bits = np.float64(values[i]).view(np.int64)
        best = max(best, bits ^ ((bits >> 63) & sign_free) if values[i] == values[i] else sign_free)
    return float(np.int64(best ^ ((best >> 63) & sign_free)).view(np.float64))


@kernel(forceinline=True)
def gather(values: ndarray, top: float, width: float, scale: float, scratch: Scratch) -> int:
    """Note the columns and gaps of the values within `width` of the top, and return how many there are."""
    _, columns, gaps, weights = scratch
    # Rounding the bound to the row's type can admit one more value, but never drops one.
    bound = max(top - width / scale, np.finfo(values.dtype).min)
    whole = len(values) - len(values) % MASK_BITS
    # A wrongly guessed branch costs more than all else here. So list the blocks that hold something with no branch,
    # in memory that is not yet in use, and take several columns at a time whether they are there or not.
    masks, starts = weights.view(np.uint64), gaps.view(np.int64)
    blocks = count = 0
    for start in range(0, whole, MASK_BITS):
        mask = mask_at_least(load(values, start), bound)
        masks[np.uintp(blocks)], starts[np.uintp(blocks)] = mask, start
        blocks += mask != 0
    for block in range(blocks):
        mask, start, place = masks[block], starts[block], count
        count += bit_count(mask)
        while mask:
            for offset in range(VECTOR):
                columns[np.uintp(place + offset)] = start + lowest_bit(mask)
                mask &= mask - np.uint64(1)
            place += VECTOR
    for column in range(whole, len(values)):
        columns[count] = column
        count += values[column] >= bound
    for i in range(count):
        gaps[i] = (np.float64(values[columns[i]]) - top) * scale
    return count
