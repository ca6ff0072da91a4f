"""Single instructions and short vector sequences that Numba does not expose."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I1, I8, I16, I32, I64, F32 = (*map(ir.IntType, (1, 8, 16, 32, 64)), ir.FloatType())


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
FLOATS, _floats = ir.VectorType(F32, LANES), _Floats("floats")
register_model(_Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


@intrinsic
def filled(typing: Any, value: Any) -> Any:
    return _floats(types.float32), lambda _, builder, __, args: splat(builder, args[0], LANES)


@intrinsic
def vector_at(typing: Any, array: Any, index: Any) -> Any:
    """The floats from a flat index of a contiguous array."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return load(builder, data_of(context, builder, array, args[0]), args[1], FLOATS)

    return _floats(array, types.int64), generate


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


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The maximum of two floats that are not NaN, in the form that lets a loop's maximum be vectorized."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return call(builder, "llvm.maxnum.f32", F32, *args, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), generate


def prefetch_line(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Into the second-level cache, which streams faster than the first."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, I8.as_pointer()), I32(0), I32(2), I32(1))


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        prefetch_line(builder, builder.gep(data_of(context, builder, array, args[0]), [args[1]]))

    return types.none(array, types.int64), generate
