"""The CPU back end: Numba kernels on the tensors' own memory. Plain PyTorch takes alpha above 2."""

import math

import numpy as np
import torch
from llvmlite import binding
from numba.core.dispatcher import Dispatcher
from torch import Tensor

from sparsetext.common.internals.pytorch import onednn_linear
from sparsetext.ops.backends import portable
from sparsetext.ops.backends.cpu import products, races, reductions, rows, selection
from sparsetext.ops.backends.cpu.jit import launch, parts_for
from sparsetext.ops.backends.cpu.vector import SLICE
from sparsetext.ops.backends.interface import Draws, Native, Products, RowSummaries, working_dtype
from sparsetext.ops.backends.portable.products import multiply_hot
from sparsetext.ops.backends.sparse_rows import BLOCK, Layout, Lists, SparseRows, longest_lists
from sparsetext.ops.backends.waits import Waiting

ON_HOST = True
_LARGE_BYTES = 1 << 22  # from here up, NumPy asks for huge pages
_CACHE_LINE = 64
_HOT = 1 / 3  # a token in more than this share of the rows costs less in a dense product than in gathers
_ENTRIES_PER_TOKEN = 16  # reading a token's weight and its gradient costs as much as this many entries
_FEW_ROWS = range(8, 33)  # as in batched generation, where the product is faster with the weight on the left
# PyTorch multiplies float32 with MKL, which on AMD's processors takes up to twice as long as its oneDNN.
_ON_AMD = torch.backends.mkldnn.is_available() and binding.get_host_cpu_name().startswith("znver")


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return torch.zeros(shape, dtype=dtype, device=device)
    # The system zeroes huge pages on first touch. PyTorch faults in 4 kB at a time and then fills them, which takes
    # longer than entmax itself.
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return torch.frombuffer(memory[start : start + size], dtype=dtype).view(shape).detach()


def product(hidden: Tensor, weight: Tensor, spare: Tensor | None = None) -> Tensor:
    hidden, weight = hidden.detach(), weight.detach()
    if _ON_AMD and weight.dtype == torch.float32 and torch.backends.mkldnn.enabled and hidden.numel():
        left, right = (weight, hidden) if len(hidden) in _FEW_ROWS else (hidden, weight)
        result = onednn_linear(left, right)
        return result.T.contiguous() if left is weight else result
    if len(hidden) in _FEW_ROWS:
        return (weight @ hidden.T).T.contiguous()
    return portable.product(hidden, weight, spare)


def _widened(tensor: Tensor) -> Tensor:
    dtype = working_dtype(tensor.dtype)
    if dtype == tensor.dtype:
        return tensor.detach().contiguous()
    return zeros(tensor.shape, dtype, tensor.device).copy_(tensor.detach())


def _over_rows(serial: Dispatcher, threaded: Dispatcher, first: Tensor, *others: object) -> None:
    arguments = (value.numpy() if isinstance(value, Tensor) else value for value in (first, *others))
    launch(serial, threaded, parts_for(first.shape[0], first.numel()), *arguments)


def probabilities(logits: Tensor, native: Native) -> Tensor:
    if native.is_steep:
        return portable.probabilities(logits, native)
    logits = _widened(logits)
    return _whole_rows(logits, native, zeros(logits.shape, logits.dtype, logits.device)).probabilities


def _whole_rows(logits: Tensor, native: Native, result: Tensor) -> SparseRows:
    value = native.value
    top = logits.new_empty(len(logits), 1)
    values = value.detach().double().contiguous() if isinstance(value, Tensor) else np.full(len(logits), value)
    kernels = rows.probabilities, rows.probabilities_threaded
    _over_rows(*kernels, logits, *rows.FLAGS[native.name], values, native.scale, result, top)
    return SparseRows(Layout(), result, top)


def solve(logits: Tensor, native: Native, host: Waiting, target: Tensor | None = None) -> SparseRows:
    if native.is_steep:
        return portable.solve(logits, native, host, target)
    logits = _widened(logits)
    count = len(logits)
    values = logits.numpy()
    parts = parts_for(count, logits.numel())
    # Memory that is never touched costs nothing.
    tokens, p = (np.empty((parts, longest_lists(logits.shape) // parts), kind) for kind in (np.int32, values.dtype))
    sizes = np.full(count, -1)
    top = np.empty((count, 1), values.dtype)
    if native.is_sparse:
        targets = np.zeros((count, 1), np.int64) if target is None else target.contiguous().numpy()
        arguments = *rows.FLAGS[native.name], native.value, native.scale, targets, tokens, p, sizes, top
        launch(rows.lists, rows.lists_threaded, parts, values, *arguments)
    if sizes.min() < 0:
        result = zeros(logits.shape, logits.dtype, logits.device) if target is None else logits
        return _whole_rows(logits, native, result)
    starts = np.concatenate([[0], sizes.cumsum()])
    ends = np.diff(starts[np.arange(parts + 1) * count // parts]) * BLOCK
    listed, shares = (
        torch.from_numpy(np.concatenate([part[:end] for part, end in zip(each, ends, strict=True)])).view(-1, BLOCK)
        for each in (tokens, p)
    )
    return SparseRows(Lists(torch.from_numpy(starts), listed, logits.shape), shares, torch.from_numpy(top))


def multiply(layout: Layout, gradient: Tensor, given: Products, host: Waiting) -> None:
    if not isinstance(layout, Lists) or given.hidden.shape[1] % SLICE:  # real models have whole slices
        portable.multiply(layout, gradient, given, host)
        return
    weight = _widened(given.weight).to(gradient.dtype)
    count, width = given.hidden.shape
    tokens, values = layout.tokens.numpy(), gradient.numpy()
    counts = products.count_by_token(tokens, values, len(weight))
    is_hot = counts > _HOT * count
    parts = parts_for(len(weight) // count, gradient.numel() * width)
    work = np.where(is_hot, counts // 8, counts + _ENTRIES_PER_TOKEN * (counts > 0)).cumsum()
    bounds = np.append(np.searchsorted(work, np.arange(parts) * work[-1] // parts), len(weight))
    dense = gradient.new_zeros(is_hot.sum(), count)
    sums = zeros((parts, width // SLICE, count, SLICE), gradient.dtype, gradient.device)
    arrays = (each if each is None else each.numpy() for each in (dense, given.hidden, weight, sums, given.in_weight))
    lists = tokens, layout.owners.numpy(), values
    launch(products.gathers, products.gathers_threaded, parts, *lists, counts, bounds, is_hot, *arrays)
    multiply_hot(dense.T, torch.from_numpy(is_hot.nonzero()[0]), given._replace(operand=weight))
    if given.in_hidden is not None:
        given.in_hidden.add_(sums.sum(0).transpose(0, 1).flatten(1))


def draw(logits: Tensor, native: Native, uniform: Tensor) -> Draws:
    """In one kernel, as making the lists would take longer than the draw."""
    if native.is_steep:
        return portable.draw(logits, native, uniform)
    draws = Draws(np.empty(len(logits), np.int64), np.empty(len(logits)), np.empty(len(logits), np.int64))
    arguments = *rows.FLAGS[native.name], native.value, native.scale, uniform, *draws
    _over_rows(rows.draws, rows.draws_threaded, _widened(logits), *arguments)
    return draws


def race(probabilities: Tensor, keys: Tensor, tokens: Tensor) -> Draws:
    draws = Draws(np.empty(len(keys), np.int64), np.empty(len(keys)), np.empty(len(keys), np.int64))
    _over_rows(races.races, races.races_threaded, _widened(probabilities), keys, tokens.contiguous(), *draws)
    return draws


def jacobian_product(probabilities: Tensor, upstream: Tensor, native: Native) -> Tensor:
    if native.is_steep:
        return portable.jacobian_product(probabilities, upstream, native)
    result = zeros(probabilities.shape, probabilities.dtype, probabilities.device)
    kernels = rows.jacobian_products, rows.jacobian_products_threaded
    _over_rows(*kernels, _widened(probabilities), _widened(upstream), *rows.FLAGS[native.name], native.value, result)
    return result


def summaries(probabilities: Tensor) -> RowSummaries:
    p = _widened(probabilities)
    result = RowSummaries(*(p.new_empty(len(p), dtype=dtype) for dtype in (p.dtype, torch.float64, torch.int64)))
    bits = (tensor.numpy().view(f"i{p.itemsize}") for tensor in (p, result.peak))
    _over_rows(reductions.summaries, reductions.summaries_threaded, p, *bits, *result[1:])
    return result


def softmax_sums(logits: Tensor, top: Tensor, temperature: float) -> Tensor:
    if logits.dtype != torch.float32:
        return portable.softmax_sums(logits, top, temperature)
    sums = logits.new_zeros(3, len(logits), dtype=torch.float64)
    kernels = reductions.softmax_sums, reductions.softmax_sums_threaded
    _over_rows(*kernels, logits.detach(), top.detach(), 1 / temperature, sums)
    return sums


def sorted_rows(values: Tensor) -> Tensor:
    values = _widened(values)
    bits = values.view(torch.uint32 if values.itemsize == 4 else torch.uint64)
    _over_rows(reductions.sort_rows, reductions.sort_rows_threaded, bits)
    return values


def edges(gaps: Tensor, probabilities: Tensor, centre: Tensor, mass: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Take tokens by their gaps' distance from the centre, until they hold the mass. Only this back end has it.

    It gives the last token's gap, how many were taken, and how many more have that gap. All are [rows, 1].
    """
    edge = gaps.new_empty(len(gaps), 1)
    size, surplus = torch.empty(2, len(gaps), 1, dtype=torch.int64)
    given = _widened(probabilities), centre.double().contiguous(), mass.contiguous()
    _over_rows(selection.edges, selection.edges_threaded, _widened(gaps), *given, edge, size, surplus)
    return edge, size, surplus
