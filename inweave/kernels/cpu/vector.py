"""Single instructions and short vector sequences that Numba does not expose."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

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
