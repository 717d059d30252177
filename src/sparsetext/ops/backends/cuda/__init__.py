"""The GPU back end: Triton kernels for floormax and for one alpha up to 2, in 16 or 32 bits.

Plain PyTorch takes the other cases.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends import portable
from sparsetext.ops.backends.interface import Draws, HeadGradients, RowLosses, RowMap
from sparsetext.ops.backends.portable.entmax import MIN_EXCESS

try:
    import triton
except ImportError as error:
    raise InputError("SPARSETEXT_BACKEND=triton needs Triton. Run `pip install triton`, or unset it.") from error

from sparsetext.ops.backends.cuda import kernels

MAX_CLASSES = 262_144
LANES = 4096  # three logits to a lane then hold nearly all of a support of a few thousand
MIN_TILE = 512  # short rows share a program until it holds this many logits
# Two programs of eight warps then fit on a multiprocessor, so one reads while the other solves. NVIDIA only.
_REGISTER_CAP = {} if torch.version.hip else {"maxnreg": 128}
_MAX_INTEGER_POWER = 10  # above it, repeated multiplication rounds more than the logarithm does
_DTYPES = torch.float32, torch.bfloat16, torch.float16

zeros, summaries, look_up, sorted_rows = portable.zeros, portable.summaries, portable.look_up, portable.sorted_rows
product, softmax_sums = portable.product, portable.softmax_sums


def _has_kernel(rows: Tensor, row_map: RowMap) -> bool:
    # Alpha 2 is the steepest that Newton's method solves. Every floor is below it.
    solvable = not isinstance(row_map.value, Tensor) and row_map.value <= 2
    return solvable and rows.dtype in _DTYPES and rows.shape[1] <= MAX_CLASSES


def _for_kernel(row_map: RowMap) -> dict[str, float]:
    if row_map.name == "floormax":
        return {"value": row_map.value, "scale": float(row_map.scale), "FLOORMAX": True, "POWER": 0}
    power = 1 / max(row_map.value - 1, MIN_EXCESS)
    # 1 / (1.2 - 1) misses 5 only because 1.2 is not a binary fraction. The bound is float32's own rounding.
    integer = round(power) <= _MAX_INTEGER_POWER and abs(power - round(power)) <= power * 2**-24
    return {"value": power, "scale": float(row_map.scale), "FLOORMAX": False, "POWER": round(power) if integer else 0}


def _launch(kernel: Any, first: Tensor, /, *others: Tensor, **settings: float) -> None:
    rows, classes = first.shape
    lanes = min(max(triton.next_power_of_2(classes), 16), LANES)
    shared_by = max(MIN_TILE // lanes, 1)
    settings |= {"ROWS": shared_by, "LANES": lanes, "BLOCKS": triton.cdiv(classes, lanes), **_REGISTER_CAP}
    grid = (triton.cdiv(rows, shared_by),)
    with torch.cuda.device_of(first):  # Triton launches on the current device, wherever the tensors are
        kernel[grid](first, *others, rows, classes, num_warps=8 if lanes == LANES else 4, **settings)


def probabilities(logits: Tensor, row_map: RowMap) -> Tensor:
    if not _has_kernel(logits, row_map):
        return portable.probabilities(logits, row_map)
    result = torch.empty_like(logits)
    _launch(kernels.probabilities, logits, result, **_for_kernel(row_map))
    return result


def jacobian_product(probabilities: Tensor, upstream: Tensor, row_map: RowMap) -> Tensor:
    if not _has_kernel(probabilities, row_map):
        return portable.jacobian_product(probabilities, upstream, row_map)
    result = torch.empty_like(probabilities)
    if row_map.name == "floormax":
        _launch(kernels.floormax_jacobian_products, probabilities, upstream, result, floor=row_map.value)
    else:
        _launch(kernels.entmax_jacobian_products, probabilities, upstream, result, exponent=2.0 - row_map.value)
    return result


def losses(logits: Tensor, target: Tensor, row_map: RowMap, gradient: bool) -> RowLosses:
    if not _has_kernel(logits, row_map):
        return portable.losses(logits, target, row_map, gradient)
    loss, support, covered = (logits.new_empty(len(logits), dtype=d) for d in (torch.float32, torch.int64, torch.bool))
    settings = {"OVERWRITE": gradient, **_for_kernel(row_map)}
    _launch(kernels.losses, logits, target.contiguous(), loss, support, covered, **settings)
    return RowLosses(loss, support, covered, logits if gradient else None)


def backpropagate(
    rows: RowLosses, row_weights: Tensor, hidden: Tensor, weight: Tensor, operand: Tensor, into: HeadGradients
) -> None:
    assert rows.gradient is not None
    if into.weight is not None and operand.dtype.itemsize == 2 and _adds_into_float32(operand.dtype, operand.device):
        # Straight into the float32 sum, without a 16-bit temporary of the weight's size.
        weighted = (hidden * row_weights[:, None]).to(operand.dtype)
        gradient = rows.gradient.to(operand.dtype)
        torch.addmm(into.weight, gradient.T, weighted, out_dtype=into.weight.dtype, out=into.weight)
        into = into._replace(weight=None)
    portable.backpropagate(rows, row_weights, hidden, weight, operand, into)


@cache
def _adds_into_float32(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether a 16-bit product can be added to float32 in place. That depends on the GPU and on PyTorch's version."""
    ones, total = (torch.ones(8, 8, dtype=d, device=device) for d in (dtype, torch.float32))
    try:
        torch.addmm(total, ones.T, ones, out_dtype=total.dtype, out=total)
    except RuntimeError:
        return False
    return bool((total == 9).all())


def sample(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Tensor:
    if not _has_kernel(logits, row_map):
        return portable.sample(logits, row_map, uniform)
    chosen = logits.new_empty(len(logits), dtype=torch.int64)
    slots = triton.next_power_of_2(triton.cdiv(logits.shape[1], LANES))
    _launch(kernels.samples, logits, uniform.contiguous(), chosen, SLOTS=slots, **_for_kernel(row_map))
    return chosen


def draw(logits: Tensor, row_map: RowMap, uniform: Tensor) -> Draws:
    return portable.draw_from(probabilities(logits, row_map), uniform)
