"""What Numba lacks: slices of numbers as values, masks, and a logarithm and exponential that vectorise."""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model

from sparsetext.ops.backends.cpu.jit import kernel

MASK_BITS = SLICE = 64
Intrinsic = tuple[Signature, Callable]  # with the function that generates its code


class _Slice(types.Type):
    """SLICE numbers as one value, which stays in registers."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Slice({dtype})")


@register_model(_Slice)
class _SliceModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: _Slice) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), SLICE))


def _slice_at(context: BaseContext, builder: ir.IRBuilder, array: types.Array, arguments: tuple) -> ir.Value:
    """The first two arguments are the array and a flat offset."""
    first = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
    return builder.bitcast(first, context.get_value_type(_Slice(array.dtype)).as_pointer())


def _repeated(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.VectorType(scalar.type, SLICE)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), SLICE)(None))


@intrinsic
def load(typing: Context, array: types.Array, start: types.Integer) -> Intrinsic:
    """The slice at a flat offset. All of it must exist."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple) -> ir.Value:
        return builder.load(_slice_at(context, builder, array, arguments), align=1)

    return _Slice(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Context, array: types.Array, start: types.Integer, values: _Slice) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple) -> None:
        builder.store(arguments[2], _slice_at(context, builder, array, arguments), align=1)

    return types.void(array, types.intp, values), generate


@intrinsic
def add_scaled(typing: Context, total: _Slice, factor: types.Float, values: _Slice) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple) -> ir.Value:
        scaled = builder.fmul(arguments[2], _repeated(builder, arguments[1]), flags=["contract"])
        return builder.fadd(arguments[0], scaled, flags=["contract"])

    return total(total, total.dtype, values), generate


@intrinsic
def mask_at_least(typing: Context, values: _Slice, bound: types.Float) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple) -> ir.Value:
        bits = builder.fcmp_unordered(">=", arguments[0], _repeated(builder, arguments[1]))
        return builder.bitcast(bits, ir.IntType(MASK_BITS))

    return types.uint64(values, values.dtype), generate


@intrinsic
def lowest_bit(typing: Context, mask: types.Integer) -> Intrinsic:
    return types.intp(types.uint64), lambda context, builder, _, arguments: builder.cttz(*arguments, cgutils.false_bit)


@intrinsic
def bit_count(typing: Context, mask: types.Integer) -> Intrinsic:
    return types.intp(types.uint64), lambda context, builder, _, arguments: builder.ctpop(*arguments)


@intrinsic
def prefetch(typing: Context, array: types.Array, offset: types.Integer) -> Intrinsic:
    """Ask for the cache line at a flat offset. An offset past the end is harmless."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple) -> None:
        address = builder.bitcast(_slice_at(context, builder, array, arguments), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep, data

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
