"""The few tokens of each row that can be in its support, listed so that a solver touches no others."""

# Checkpoints carry a copy of this file, so it imports nothing but torch and the other files that they carry.
import math

import torch
from torch import Tensor

from sparsetext.ops.backends.sparse_rows import BLOCK, Layout, Lists, longest_lists
from sparsetext.ops.backends.waits import Waiting, usual_entries

LANE_DEPTH = 16
MIN_LANES = 64
SLACK = 1e-4  # so that rounding never prunes a token that lies on the bound


def top_and_lanes(logits: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each row's best logit, and a sixteenth of the row that holds it and most of the support. Short rows have none."""
    wide = torch.promote_types(logits.dtype, torch.float32)
    lanes = logits.shape[1] // LANE_DEPTH
    if lanes < MIN_LANES:
        return logits.amax(-1, keepdim=True).to(wide), None
    whole = lanes * LANE_DEPTH
    maxima = torch.cat([logits[:, :whole].unflatten(1, (LANE_DEPTH, lanes)).amax(1), logits[:, whole:]], 1).to(wide)
    return maxima.amax(-1, keepdim=True), maxima


def gaps_to(top: Tensor, values: Tensor, scale: float) -> Tensor:
    """In the type of `top`. They are all finite: an invalid row gets the lowest."""
    lowest = torch.finfo(top.dtype).min
    return (values - top).mul_(scale).nan_to_num_(lowest, lowest, lowest)


def candidates(
    logits: Tensor, top: Tensor, width: Tensor | None, scale: float, host: Waiting, target: Tensor | None
) -> tuple[Layout, Tensor]:
    """The gaps of the target, and of at least those tokens that lie within `width` of the top."""
    if width is not None and not host.expects_wide(logits.shape):
        # Rounding the bound to the logits' type can admit one more value, but never drops one.
        bound = (top - width / scale).clamp(min=torch.finfo(logits.dtype).min).where(top.isfinite(), math.nan)
        mask = logits >= bound.to(logits.dtype)
        places = host.nonzero(mask if target is None else mask.scatter_(1, target, True), usual_entries(logits.shape))
        del mask  # this and `places` would raise the peak of memory
        if 0 < len(places) <= longest_lists(logits.shape):
            lists, is_padding = _listed(places, logits.shape)
            del places
            values = logits.take(lists.places).masked_fill_(is_padding, -math.inf)
            return lists, gaps_to(lists.spread(top), values, scale)
    return Layout(), gaps_to(top, logits, scale)


def _listed(places: Tensor, shape: torch.Size) -> tuple[Lists, Tensor]:
    """From rising places in the flattened logits. Also returns which entries only fill up a block."""
    rows, classes = shape
    firsts = torch.searchsorted(places, torch.arange(rows + 1, device=places.device) * classes)
    starts = torch.nn.functional.pad(((firsts.diff() + BLOCK - 1) // BLOCK).cumsum(0), (1, 0))
    lists = Lists(starts, places.new_empty(len(places) // BLOCK + rows, BLOCK), shape)
    owners = lists.owners[:, None]
    entries = torch.arange(lists.tokens.numel(), device=places.device).view(-1, BLOCK)
    entries += (firsts - starts * BLOCK)[owners]
    is_padding = entries >= firsts[owners + 1]
    torch.take(places, entries.clamp_(max=len(places) - 1), out=lists.tokens)
    lists.tokens.sub_(owners * classes).masked_fill_(is_padding, classes - 1)
    return lists, is_padding
