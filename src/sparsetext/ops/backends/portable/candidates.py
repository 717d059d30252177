"""The few tokens of each row that can be in its support, packed so that a solver touches no others."""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the standard library.
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LANE_DEPTH = 16
MIN_LANES = 64
SLACK = 1e-4  # so that rounding never prunes a token that lies on the bound
_BLOCK = 128
_MOST_PACKED = 0.3  # of the logits. Past that, packing takes more time and memory than it saves


class Layout:
    """Whole rows. A solver reduces over a row's tokens, and spreads a row's value back to them, only through this."""

    def sum(self, values: Tensor) -> Tensor:
        return self._reduced(values, torch.sum, 0)

    def max(self, values: Tensor) -> Tensor:
        return self._reduced(values, torch.amax, -math.inf)

    def min(self, values: Tensor) -> Tensor:
        return self._reduced(values, torch.amin, math.inf)

    def spread(self, of_rows: Tensor) -> Tensor:
        return of_rows

    def at(self, values: Tensor, tokens: Tensor) -> Tensor:
        """Each row's value for one token, [rows, 1]."""
        return values.gather(1, tokens)

    def dense(self, values: Tensor, invalid: Tensor, spare: Tensor | None = None) -> Tensor:
        """[rows, classes], with NaN in the invalid ones. It may be written into `spare`."""
        return values.masked_fill_(invalid, math.nan)

    def _reduced(self, values: Tensor, reduce: Callable[..., Tensor], neutral: float) -> Tensor:
        return reduce(values, -1, keepdim=True)


class Packed(Layout):
    """Supports differ a thousandfold between rows, so each row takes as many blocks as it needs: [blocks, 128]."""

    def __init__(self, places: Tensor, shape: torch.Size) -> None:
        """`places` are flat indices, in rising order."""
        (rows, classes), device = shape, places.device
        starts = torch.searchsorted(places, torch.arange(rows + 1, device=device) * classes)
        sizes = (starts.diff() + _BLOCK - 1) // _BLOCK
        ends, blocks = sizes.cumsum(0), torch.arange(len(places) // _BLOCK + rows, device=device)  # some stay empty
        owners = torch.searchsorted(ends, blocks, right=True)
        self._owners, self._shape, self._most_blocks = owners.clamp(max=rows - 1), shape, -(-classes // _BLOCK)
        numbers = blocks - (ends - sizes)[self._owners]
        self._slots = (self._owners * self._most_blocks + numbers).where(owners < rows, rows * self._most_blocks)
        offsets = (starts[self._owners] + numbers * _BLOCK)[:, None] + torch.arange(_BLOCK, device=device)
        self.is_padding = offsets >= starts[self._owners + 1, None]
        self.places = places.take(offsets.clamp_(max=len(places) - 1))

    def spread(self, of_rows: Tensor) -> Tensor:
        return of_rows[self._owners]

    def at(self, values: Tensor, tokens: Tensor) -> Tensor:
        return self.sum(values * (self.places == self.spread(tokens) + self._owners[:, None] * self._shape[1]))

    def dense(self, values: Tensor, invalid: Tensor, spare: Tensor | None = None) -> Tensor:
        result = (values.new_empty(self._shape) if spare is None else spare).copy_(torch.where(invalid, math.nan, 0))
        # Padding adds zeros, so the order of the additions does not matter.
        result.view(-1).scatter_add_(0, self.places.view(-1), values.view(-1).to(result.dtype))
        return result

    def _reduced(self, values: Tensor, reduce: Callable[..., Tensor], neutral: float) -> Tensor:
        """Through a table, as atomic additions would differ from run to run."""
        of_blocks = reduce(values, -1)
        table = of_blocks.new_full((self._shape[0] * self._most_blocks + 1,), neutral).scatter_(
            0, self._slots, of_blocks
        )
        return reduce(table[:-1].view(self._shape[0], -1), -1, keepdim=True)


class Solved(NamedTuple):
    """`gaps` and `p` are in the layout. The rest is [rows, 1]."""

    layout: Layout
    gaps: Tensor
    p: Tensor
    top: Tensor

    def dense(self, spare: Tensor | None = None) -> Tensor:
        return self.layout.dense(self.p, ~self.top.isfinite(), spare)


def top_and_lanes(logits: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each row's best logit, and a sixteenth of the row that holds it and most of the support. Short rows have none."""
    wide, lanes = torch.promote_types(logits.dtype, torch.float32), logits.shape[1] // LANE_DEPTH
    if lanes < MIN_LANES:
        return logits.amax(-1, keepdim=True).to(wide), None
    whole = lanes * LANE_DEPTH
    maxima = torch.cat([logits[:, :whole].unflatten(1, (LANE_DEPTH, lanes)).amax(1), logits[:, whole:]], 1).to(wide)
    return maxima.amax(-1, keepdim=True), maxima


def gaps_to(top: Tensor, values: Tensor, scale: float) -> Tensor:
    """In the type of `top`. They are all finite: an invalid row gets the lowest."""
    lowest = torch.finfo(top.dtype).min
    return (values - top).mul_(scale).nan_to_num_(lowest, lowest, lowest)


def candidates(logits: Tensor, top: Tensor, width: Tensor | None, scale: float) -> tuple[Layout, Tensor]:
    """The gaps of at least those tokens that lie within `width` of the top. It waits for the device once."""
    if width is not None:
        # Rounding the bound to the logits' type can admit one more value, but never drops one.
        bound = (top - width / scale).clamp(min=torch.finfo(logits.dtype).min).where(top.isfinite(), math.nan)
        places = (logits >= bound.to(logits.dtype)).view(-1).nonzero()[:, 0]
        if 0 < len(places) <= _MOST_PACKED * logits.numel():
            packed = Packed(places, logits.shape)
            values = logits.take(packed.places).masked_fill_(packed.is_padding, -math.inf)
            return packed, gaps_to(packed.spread(top), values, scale)
    return Layout(), gaps_to(top, logits, scale)
