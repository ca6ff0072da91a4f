"""Single instructions and short vector sequences that Numba does not expose."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

I1, I8, I16, I32, I64, F32 = (*map(ir.IntType, (1, 8, 16, 32, 64)), ir.FloatType())
_TRIPLE, _NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
FEATURES = set(_FEATURES.split(","))  # of the CPU that Numba compiles for
if _NAME.startswith(("apple-m", "neoverse", "cortex-x", "cortex-a76", "cortex-a78", "oryon", "ampere")):
    FEATURES.add("+dotprod")  # on Arm, LLVM leaves out what the name implies
HALVES = "+f16c" in FEATURES or _TRIPLE.startswith(("aarch64", "arm64"))  # it converts them in one instruction


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, lanes)(None))


def data_of(context: Any, builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> ir.Value:
    return context.make_array(kind)(context, builder, array).data


def load(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    """Read a value of any type that starts at pointer[index], aligned or not."""
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer()), align=1)


def store(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [index]), value.type.as_pointer()), align=1)


@intrinsic
def equal_bits(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Bit i is set where array[start + i] equals the value, for 32 int64 entries."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        entries = load(builder, data_of(context, builder, array, args[0]), args[1], ir.VectorType(I64, 32))
        same = builder.icmp_signed("==", entries, splat(builder, args[2], 32))
        return builder.zext(builder.bitcast(same, I32), I64)

    return types.uint64(array, types.int64, types.int64), generate


@intrinsic
def highest_bit(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.sub(I64(63), builder.ctlz(args[0], I1(1)))


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value, fastmath: tuple = ()) -> ir.Value:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, fastmath=fastmath)


class _Floats(types.Type):
    """LANES float32 values in registers."""


LANES = 16
_NO_NAN = "nnan", "nsz"
FLOATS, _floats = ir.VectorType(F32, LANES), _Floats("floats")
register_model(_Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


@intrinsic
def filled(typing: Any, value: Any) -> Any:
    return _floats(types.float32), lambda _, builder, __, args: splat(builder, args[0], LANES)


def _widened(builder: ir.IRBuilder, data: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    if data.type.pointee == F32:
        return load(builder, data, index, kind)
    half = ir.HalfType() if kind == F32 else ir.VectorType(ir.HalfType(), LANES)
    return builder.fpext(load(builder, data, index, half), kind)


@intrinsic
def vector_at(typing: Any, array: Any, index: Any) -> Any:
    """The floats from a flat index of a contiguous array. One of int16 holds halves."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _widened(builder, data_of(context, builder, array, args[0]), args[1], FLOATS)

    return _floats(array, types.int64), generate


@intrinsic
def float_at(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _widened(builder, data_of(context, builder, array, args[0]), args[1], F32)

    return types.float32(array, types.int64), generate


@intrinsic
def stored(typing: Any, array: Any, value: Any) -> Any:
    """A float as an entry of this array. What a half cannot hold becomes the largest one."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        value = args[1]
        if array.dtype != types.int16:
            return value
        for side, limit in ((">", F32(65504)), ("<", F32(-65504))):
            value = builder.select(builder.fcmp_ordered(side, value, limit), limit, value)
        return builder.bitcast(builder.fptrunc(value, ir.HalfType()), I16)

    return (types.int16 if array.dtype == types.int16 else types.float32)(array, types.float32), generate


@intrinsic
def put_vector(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        store(builder, data_of(context, builder, array, args[0]), args[1], args[2])

    return types.none(array, types.int64, _floats), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return _floats(a, b, c), lambda _, builder, __, args: call(builder, "llvm.fmuladd.v16f32", FLOATS, *args)


@intrinsic
def put_totals(typing: Any, array: Any, index: Any, vectors: Any) -> Any:
    """Store the sum of each vector of a tuple, whose length is a power of two. They share their shuffles."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        parts, run = cgutils.unpack_tuple(builder, args[2]), LANES  # lanes that belong to one sum
        while run > 1:
            pairs = list(zip(parts[::2], parts[1::2], strict=True)) if len(parts) > 1 else [(parts[0], parts[0])]
            low = [i for i in range(parts[0].type.count * min(len(parts), 2)) if i % run < run // 2]
            masks = [ir.VectorType(I32, len(low))([i + step for i in low]) for step in (0, run // 2)]
            parts = [builder.fadd(*(builder.shuffle_vector(*pair, mask) for mask in masks)) for pair in pairs]
            run //= 2
        store(builder, data_of(context, builder, array, args[0]), args[1], parts[0])

    return types.none(array, types.int64, vectors), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return call(builder, "llvm.vector.reduce.fadd.v16f32", F32, F32(-0.0), args[0], fastmath=("reassoc",))

    return types.float32(_floats), generate


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda _, builder, __, args: builder.bitcast(args[0], I32)


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, args: builder.bitcast(args[0], F32)


def _lanewise(builder: ir.IRBuilder, name: str, *args: ir.Value, fastmath: tuple = ()) -> ir.Value:
    """One of LLVM's functions, for a float or for a vector."""
    suffix = "f32" if args[0].type == F32 else f"v{LANES}f32"
    return call(builder, f"llvm.{name}.{suffix}", args[0].type, *args, fastmath=fastmath)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The maximum of two floats or vectors without NaN, in the form that lets a loop's maximum be vectorized."""
    kind = _floats if a == _floats else types.float32
    return kind(kind, kind), lambda _, builder, __, args: _lanewise(builder, "maxnum", *args, fastmath=_NO_NAN)


@intrinsic
def peak(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return call(builder, "llvm.vector.reduce.fmax.v16f32", F32, args[0], fastmath=_NO_NAN)

    return types.float32(_floats), generate


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """Of a float or a vector. For x <= 80, within two units in the last place; zero below -80."""
    kind = _floats if x == _floats else types.float32

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        def every(value: ir.Value) -> ir.Value:
            return ir.Constant(ir.VectorType(value.type, LANES), [value] * LANES) if kind == _floats else value

        y = _lanewise(builder, "maxnum", args[0], every(F32(-80)), fastmath=_NO_NAN)
        n = _lanewise(builder, "rint", builder.fmul(y, every(F32(1.44269504))))
        for part in (-0.693359375, 2.12194440e-4):
            y = _lanewise(builder, "fmuladd", n, every(F32(part)), y)
        series = every(F32(1 / 5040))
        for degree in reversed(range(7)):
            series = _lanewise(builder, "fmuladd", series, y, every(F32(1 / math.factorial(degree))))
        biased = builder.add(builder.fptosi(n, every(I32(0)).type), every(I32(127)))
        power = builder.bitcast(builder.shl(biased, every(I32(23))), y.type)
        inside = builder.fcmp_ordered(">", args[0], every(F32(-80)))
        return builder.select(inside, builder.fmul(series, power), every(F32(0)))

    return kind(kind), generate


def prefetch_line(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Into the second-level cache, which streams faster than the first."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, I8.as_pointer()), I32(0), I32(2), I32(1))


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        prefetch_line(builder, builder.gep(data_of(context, builder, array, args[0]), [args[1]]))

    return types.none(array, types.int64), generate
