"""The GPU back end: Triton kernels for floormax and for one alpha up to 2, in 16 or 32 bits.

Plain PyTorch takes the other cases.
"""

from functools import partial

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends import portable
from sparsetext.ops.backends.interface import Native, Products
from sparsetext.ops.backends.portable.entmax import MIN_EXCESS
from sparsetext.ops.backends.sparse_rows import BLOCK, Layout, Lists, SparseRows, longest_lists
from sparsetext.ops.backends.waits import Waiting, usual_entries

try:
    import triton
except ImportError as error:
    raise InputError("SPARSETEXT_BACKEND=triton needs Triton. Run `pip install triton`, or unset it.") from error

from sparsetext.ops.backends.cuda import kernels

ON_HOST = False
MAX_CLASSES = 262_144
LANES = 4096  # three logits to a lane then hold nearly all of a support of a few thousand
MIN_TILE = 512  # short rows share a program until it holds this many logits
# Two programs of eight warps then fit on a multiprocessor, so one reads while the other solves. NVIDIA only.
_REGISTER_CAP = {} if torch.version.hip else {"maxnreg": 128}
_MAX_INTEGER_POWER = 10  # above it, repeated multiplication rounds more than the logarithm does
_DTYPES = torch.float32, torch.bfloat16, torch.float16

zeros, summaries, sorted_rows = portable.zeros, portable.summaries, portable.sorted_rows
product, softmax_sums, jacobian_product = portable.product, portable.softmax_sums, portable.jacobian_product
race = portable.race


def _has_kernel(rows: Tensor, native: Native) -> bool:
    solvable = not isinstance(native.value, Tensor) and not native.is_steep
    return solvable and rows.dtype in _DTYPES and rows.shape[1] <= MAX_CLASSES


def _kernel_settings(native: Native) -> tuple[float, dict[str, int]]:
    """The kernels' value, and their constants."""
    if native.name == "floormax":
        return native.value, {"FLOORMAX": True, "POWER": 0}
    power = 1 / max(native.value - 1, MIN_EXCESS)
    # 1 / (1.2 - 1) misses 5 only because 1.2 is not a binary fraction. The bound is float32's own rounding.
    integer = round(power) <= _MAX_INTEGER_POWER and abs(power - round(power)) <= power * 2**-24
    return power, {"FLOORMAX": False, "POWER": round(power) if integer else 0}


def _launch(kernel: "triton.JITFunction", first: Tensor, /, *others: Tensor, **settings: float) -> None:
    rows, classes = first.shape
    lanes = min(max(triton.next_power_of_2(classes), 16), LANES)
    shared_by = max(MIN_TILE // lanes, 1)
    settings |= {"ROWS": shared_by, "LANES": lanes, "BLOCKS": triton.cdiv(classes, lanes), **_REGISTER_CAP}
    grid = (triton.cdiv(rows, shared_by),)
    with torch.cuda.device_of(first):  # Triton launches on the current device, wherever the tensors are
        kernel[grid](first, *others, rows, classes, num_warps=8 if lanes == LANES else 4, **settings)


def probabilities(logits: Tensor, native: Native) -> Tensor:
    if not _has_kernel(logits, native):
        return portable.probabilities(logits, native)
    return _whole_rows(logits, native, logits.dtype).probabilities


def _whole_rows(logits: Tensor, native: Native, dtype: torch.dtype) -> SparseRows:
    result = torch.empty_like(logits, dtype=dtype)
    top = logits.new_empty(len(logits), 1, dtype=torch.float32)
    value, constants = _kernel_settings(native)
    _launch(kernels.probabilities, logits, result, top, value=value, scale=native.scale, **constants)
    return SparseRows(Layout(), result, top)


def solve(logits: Tensor, native: Native, host: Waiting, target: Tensor | None = None) -> SparseRows:
    if not _has_kernel(logits, native):
        return portable.solve(logits, native, host, target)
    if not native.is_sparse or host.expects_wide(logits.shape):
        return _whole_rows(logits, native, torch.float32)
    value, constants = _kernel_settings(native)
    counts = logits.new_zeros(len(logits) + 1, dtype=torch.int64)
    curves = logits.new_zeros(len(logits), 6, dtype=torch.float32)
    target = torch.zeros_like(counts) if target is None else target.contiguous()
    _launch(kernels.thresholds, logits, target, curves, counts[1:], value=value, scale=native.scale, **constants)
    starts = ((counts + BLOCK - 1) // BLOCK).cumsum(0)
    blocks = host.size(starts[-1], usual_entries(logits.shape) // BLOCK)
    if blocks * BLOCK > longest_lists(logits.shape):
        return _whole_rows(logits, native, torch.float32)
    tokens = counts.new_full((blocks, BLOCK), logits.shape[1] - 1)
    p = curves.new_zeros(blocks, BLOCK)
    _launch(kernels.lists, logits, target, curves, starts.clamp_(max=blocks) * BLOCK, tokens, p, **constants)
    return SparseRows(Lists(starts, tokens, logits.shape), p, curves[:, 1:2])


draw = partial(portable.draw, solve=solve)


def multiply(layout: Layout, gradient: Tensor, products: Products, host: Waiting) -> None:
    in_kernel = products.operand.dtype in _DTYPES
    portable.multiply(layout, gradient, products, host, _add_rows if in_kernel else portable.products.add_rows)


def _add_rows(into: Tensor, source: Tensor, *entries: Tensor) -> None:
    bags, width = into.shape
    columns = min(triton.next_power_of_2(width), 512)
    # A program reads this many rows at a time: of one long bag, or of several short ones.
    rows = 8 * MIN_TILE // columns
    step = min(triton.next_power_of_2(len(entries[-1]) // bags + 1), rows)
    tile = {"BAGS": rows // step, "STEP": step, "COLUMNS": columns}
    grid = triton.cdiv(bags, tile["BAGS"]), triton.cdiv(width, columns)
    with torch.cuda.device_of(into):
        kernels.add_rows[grid](into, source.contiguous(), *entries, bags, width, **tile)
