"""Both backward products of the output layer.

Supports overlap, so most entries of a gradient belong to a few *hot* tokens, which take two small dense products. The
others are gathered: by row for the hidden states and by token for the weight, so no sum depends on timing.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from sparsetext.ops.backends.interface import Products
from sparsetext.ops.backends.sparse_rows import BLOCK, Layout, Lists
from sparsetext.ops.backends.waits import Waiting

# The share of the vocabulary that is hot. Beside its tensor cores, a GPU's gathers are dearer than a CPU's.
_HOT_ON_CPU, _HOT_ELSEWHERE = 1 / 8, 1 / 4
_SLICE = 128  # columns of the weight's gradient at a time, which spares a temporary of its size
_SPARE_BAGS_ON_CPU, _SPARE_BAGS = 4, 1024  # a CPU's threads take equal numbers of bags
_bags = partial(functional.embedding_bag, mode="sum")


def add_rows(into: Tensor, source: Tensor, starts: Tensor, rows: Tensor, factors: Tensor) -> None:
    """To row i of `into`, add the source's `rows` from starts[i] to starts[i + 1], times their factors."""
    # Entries past the last start have to lie in some bag, and a GPU works through each bag serially.
    count = _SPARE_BAGS_ON_CPU if into.is_cpu else _SPARE_BAGS
    spare = torch.arange(1, count, device=into.device) * (len(rows) - starts[-1]) // count
    starts = torch.cat([starts, starts[-1] + spare])
    step = _SLICE if len(into) > len(source) else into.shape[1]
    for total, part in zip(into.split(step, 1), source.split(step, 1), strict=True):
        total += _bags(rows, part.contiguous(), starts, per_sample_weights=factors)[: len(into)]


def multiply(
    layout: Layout, gradient: Tensor, products: Products, host: Waiting, add_rows: Callable[..., None] = add_rows
) -> None:
    hidden, _, operand, in_hidden, in_weight = products
    if not isinstance(layout, Lists):
        multiply_hot(host.voided(gradient).to(operand.dtype), None, products)
        return
    classes = layout.shape[1]
    gradient, cold = _multiply_most_used(layout, gradient, products, host)
    entries = cold.clamp(max=layout.tokens.numel() - 1)
    tokens = layout.tokens.take(entries).long()
    factors = gradient.take(entries)
    if in_hidden is not None:
        add_rows(in_hidden, operand, torch.searchsorted(cold, layout.first_entries(gradient)), tokens, factors)
    if in_weight is not None:
        keys, order = tokens.where(cold == entries, classes).int().sort(stable=True)
        starts = torch.searchsorted(keys, torch.arange(classes + 1, dtype=keys.dtype, device=keys.device))
        add_rows(in_weight, hidden.to(operand.dtype), starts, layout.owners[entries[order] // BLOCK], factors[order])


def _multiply_most_used(layout: Lists, gradient: Tensor, products: Products, host: Waiting) -> tuple[Tensor, Tensor]:
    """Returns the gradient as it was multiplied, and its entries that are left."""
    rows, classes = layout.shape
    tokens = layout.tokens.long()
    is_used = gradient != 0
    counts = tokens.new_zeros(classes).scatter_add_(0, tokens.view(-1), is_used.view(-1).long())
    size = -(-int(classes * (_HOT_ON_CPU if tokens.is_cpu else _HOT_ELSEWHERE)) // 8) * 8
    hot = counts.argsort(descending=True, stable=True)[:size].sort().values
    columns = torch.full_like(counts, size).scatter_(0, hot, torch.arange(size, device=hot.device)).take(tokens)
    cold = host.nonzero(is_used & (columns == size), tokens.numel() // 2)
    gradient = host.voided(gradient).to(products.operand.dtype)

    # Cold entries and padding land past the hot columns.
    places = columns.masked_fill_(~is_used, size).add_(layout.owners[:, None] * (size + 8))
    dense = gradient.new_zeros(rows * (size + 8)).scatter_(0, places.view(-1), gradient.view(-1))
    multiply_hot(dense.view(rows, -1)[:, :size], hot, products)
    return gradient, cold


def multiply_hot(gradient: Tensor, hot: Tensor | None, products: Products) -> None:
    """`gradient` is [rows, hot tokens]. With None, all tokens are."""
    hidden, _, operand, in_hidden, in_weight = products
    if in_hidden is not None:
        in_hidden += gradient @ (operand if hot is None else operand[hot])
    if in_weight is None:
        return
    if hot is not None:
        in_weight.index_add_(0, hot, (gradient.T @ hidden.to(gradient.dtype)).to(in_weight.dtype))
    elif in_weight.dtype == gradient.dtype:
        in_weight.addmm_(gradient.T, hidden)
    else:
        in_weight += gradient.T @ hidden.to(gradient.dtype)
