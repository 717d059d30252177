"""Vector building blocks that Numba lacks: comparison masks, and a logarithm and exponential that vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sparsetext.ops.backends.cpu.jit import kernel

MASK_BITS = 64


def _comparison_mask(operator: str) -> Any:
    @intrinsic
    def mask(typing: Any, array: Any, start: Any, bound: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(context.get_value_type(array.dtype), MASK_BITS)
            data = context.make_array(array)(context, builder, arguments[0]).data
            values = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=1)
            first = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
            bounds = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), MASK_BITS)(None))
            return builder.bitcast(builder.fcmp_unordered(operator, values, bounds), ir.IntType(MASK_BITS))

        return types.uint64(array, types.intp, array.dtype), generate

    return mask


# Bit i compares array[start + i] with the bound. All MASK_BITS elements must exist.
mask_at_least = _comparison_mask(">=")
mask_unequal = _comparison_mask("!=")


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.intp(types.uint64), generate


@intrinsic
def bit_count(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.intp(types.uint64), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at a flat offset. An offset past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LN2 = math.log(2)
# Enough terms for float64 on the reduced ranges, highest order first.
_ATANH_SERIES = tuple(2 / order for order in range(19, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(order) for order in range(12, -1, -1))
_NARROW_EXP_SERIES = tuple(map(np.float32, _EXP_SERIES[-8:]))
_LN2_HIGH, _LN2_LOW = np.float32(355 / 512), np.float32(_LN2 - 355 / 512)  # a multiple of the first is exact


@kernel(reorder=False, forceinline=True)
def log_near_one(value: float, less_one: float) -> float:
    """ln(value) for value > 0. `less_one` is value - 1 before rounding, which near 1 holds all the digits."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    fraction = less_one if exponent == 0 else np.int64(bits - (exponent << 52)).view(np.float64) - 1
    ratio = fraction / (2 + fraction)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return float(np.int32(exponent) * _LN2 + ratio * series)


@kernel(reorder=False, forceinline=True)
def exp_nonpositive(value: float) -> float:
    clamped = value if value > -700 else -700.0
    exponent = np.int32(clamped * (1 / _LN2) - 0.5)
    rest = clamped - exponent * _LN2
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    result = series * np.int64((np.int64(exponent) + 1023) << 52).view(np.float64)
    return float(result) if value > -700 else 0.0


@kernel(reorder=False, forceinline=True)
def narrow_exp(value: np.float32) -> np.float32:
    """To the last bit or two of float32, from -87 to 0."""
    whole = np.rint(value * np.float32(1 / _LN2))
    rest = value - whole * _LN2_HIGH - whole * _LN2_LOW
    series = np.float32(0)
    for coefficient in _NARROW_EXP_SERIES:
        series = series * rest + coefficient
    return np.float32(series * np.int32(np.int32(np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32))


@kernel(reorder=False, forceinline=True)
def rough_exp(value: np.float32) -> np.float32:
    """In float32, for value <= 0. Above -80 it is within 0.3%; below, it is as at -80."""
    bits = np.float32(value if value > np.float32(-80) else np.float32(-80)) * np.float32(1 / _LN2)
    whole = np.floor(bits)
    rest = bits - whole
    power = np.int32(np.int32(np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    return np.float32(power * (np.float32(1) + rest * (np.float32(0.6602) + rest * np.float32(0.3398))))
