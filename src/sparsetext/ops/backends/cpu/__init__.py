"""The CPU back end: Numba kernels on the tensors' own memory."""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from sparsetext.ops.backends import portable
from sparsetext.ops.backends.cpu import products, reductions, rows, sorting
from sparsetext.ops.backends.cpu.jit import launch, parts_for
from sparsetext.ops.backends.interface import Draws, HeadGradients, RowLosses, RowMap, RowSummaries, working_dtype

_LARGE_BYTES = 1 << 22  # from here up, NumPy asks for huge pages
_CACHE_LINE = 64
# The share of non-zero gradient entries up to which the sparse products beat two dense ones. Dense 16-bit products
# run about four times as fast as 32-bit ones, where the processor has instructions for them.
_MAX_DENSITY = 0.25
_MAX_DENSITY_16_BIT = 0.1
_FEW_ROWS = range(8, 33)  # as in batched generation, where the product is faster with the weight on the left
# PyTorch multiplies float32 with MKL, which on AMD's processors takes about twice as long as its oneDNN.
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
        result = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.contiguous(), None, "none", [], "")
        return result.T.contiguous() if left is weight else result
    if len(hidden) in _FEW_ROWS:
        return (weight @ hidden.T).T.contiguous()
    return portable.product(hidden, weight, spare)


def _widened(tensor: Tensor) -> Tensor:
    dtype = working_dtype(tensor.dtype)
    if dtype == tensor.dtype:
        return tensor.detach().contiguous()
    return zeros(tensor.shape, dtype, tensor.device).copy_(tensor.detach())


def _over_rows(serial: Any, threaded: Any, first: Tensor, *others: Any) -> None:
    arguments = (value.numpy() if isinstance(value, Tensor) else value for value in (first, *others))
    launch(serial, threaded, parts_for(first.shape[0], first.numel()), *arguments)


def _for_kernel(row_map: RowMap) -> tuple[Any, ...]:
    return *rows.KINDS[row_map.name], row_map.value, float(row_map.scale)


def probabilities(logits: Tensor, row_map: RowMap) -> Tensor:
    logits, (*kind, value, scale) = _widened(logits), _for_kernel(row_map)
    values = value.detach().double().contiguous() if isinstance(value, Tensor) else np.full(len(logits), value)
    result = zeros(logits.shape, logits.dtype, logits.device)
    _over_rows(rows.probabilities, rows.probabilities_threaded, logits, *kind, values, scale, result)
    return result


def jacobian_product(probabilities: Tensor, upstream: Tensor, row_map: RowMap) -> Tensor:
    if row_map.name == "entmax" and row_map.value > 2:
        return portable.jacobian_product(probabilities, upstream, row_map)
    result = zeros(probabilities.shape, probabilities.dtype, probabilities.device)
    kernels = rows.jacobian_products, rows.jacobian_products_threaded
    _over_rows(*kernels, _widened(probabilities), _widened(upstream), *_for_kernel(row_map)[:-1], result)
    return result


def losses(logits: Tensor, target: Tensor, row_map: RowMap, gradient: bool) -> RowLosses:
    logits = _widened(logits)
    loss, support, covered = (logits.new_empty(len(logits), dtype=d) for d in (logits.dtype, torch.int64, torch.bool))
    arguments = target.contiguous(), *_for_kernel(row_map), gradient, loss, support, covered
    _over_rows(rows.losses, rows.losses_threaded, logits, *arguments)
    return RowLosses(loss, support, covered, logits if gradient else None)


def backpropagate(
    rows: RowLosses, row_weights: Tensor, hidden: Tensor, weight: Tensor, operand: Tensor, into: HeadGradients
) -> None:
    gradient = rows.gradient
    assert gradient is not None
    limit = _MAX_DENSITY_16_BIT if operand.dtype.itemsize == 2 else _MAX_DENSITY
    if rows.support.sum() > limit * gradient.numel():
        portable.backpropagate(rows, row_weights, hidden, weight, operand, into)
        return
    tokens, classes = gradient.shape
    # Each thread holds a hidden gradient; together they stay below the size of the weight.
    parts = parts_for(classes // max(tokens, products.TILE), gradient.numel())
    hidden_sums = zeros((parts, 0 if into.hidden is None else tokens, hidden.shape[1]), gradient.dtype, hidden.device)
    weight_sum = gradient.new_empty(0, 0) if into.weight is None else into.weight
    weight = _widened(weight).to(gradient.dtype)
    arrays = (t.contiguous().numpy() for t in (gradient, row_weights, hidden, weight, hidden_sums, weight_sum))
    launch(products.sparse_products, products.sparse_products_threaded, parts, *arrays)
    if into.hidden is not None:
        into.hidden.add_(hidden_sums.sum(0))


def _draws(logits: Tensor, row_map: RowMap, uniform: Tensor) -> tuple[np.ndarray, ...]:
    count = logits.shape[0]
    results = np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64)
    _over_rows(rows.draws, rows.draws_threaded, _widened(logits), *_for_kernel(row_map), uniform, *results)
    return results


def sample(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Tensor:
    return torch.from_numpy(_draws(logits, row_map, uniform)[0])


def draw(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Draws:
    return Draws(*map(torch.from_numpy, _draws(logits, row_map, uniform)))


def summaries(probabilities: Tensor) -> RowSummaries:
    p = _widened(probabilities)
    result = RowSummaries(*(p.new_empty(len(p), dtype=dtype) for dtype in (p.dtype, torch.float64, torch.int64)))
    bits = (tensor.numpy().view(f"i{p.itemsize}") for tensor in (p, result.peak))
    _over_rows(reductions.summaries, reductions.summaries_threaded, p, *bits, *result[1:])
    return result


def look_up(logits: Tensor, row_map: RowMap, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    logits = _widened(logits)
    results = (
        logits.new_empty(tokens.shape),
        logits.new_empty(len(logits), dtype=torch.float64),
        tokens.new_empty(len(logits)),
    )
    _over_rows(rows.look_up, rows.look_up_threaded, logits, *_for_kernel(row_map), tokens.contiguous(), *results)
    return results


def softmax_sums(logits: Tensor, top: Tensor, temperature: float) -> Tensor:
    if logits.dtype != torch.float32:
        return portable.softmax_sums(logits, top, temperature)
    sums = logits.new_zeros(3, len(logits), dtype=torch.float64)
    _over_rows(
        reductions.softmax_sums, reductions.softmax_sums_threaded, logits.detach(), top.detach(), 1 / temperature, sums
    )
    return sums


def sorted_rows(values: Tensor) -> Tensor:
    values = _widened(values)
    bits = values.view(torch.uint32 if values.itemsize == 4 else torch.uint64)
    _over_rows(sorting.sort_rows, sorting.sort_rows_threaded, bits)
    return values
