"""The int8 inner loop, as LLVM instructions: one group of input channels, for a panel of outputs.

With VNNI on x86 or the dot product on Arm, one instruction multiplies bytes and adds them in fours.
Elsewhere the activations are held in 16 bits, and the pattern is one that LLVM turns into the CPU's
pairwise multiply-add. All give the same integers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from inweave.kernels.cpu.vector import (
    F32,
    FEATURES,
    I8,
    I16,
    I32,
    I64,
    call,
    data_of,
    load,
    prefetch_line,
    splat,
    store,
)
from inweave.kernels.int8 import GROUP, PANEL

# The channels that one such instruction takes, or zero.
WIDE = next((n for name, n in {"+avx512vnni": 16, "+avxvnni": 8, "+dotprod": 4}.items() if name in FEATURES), 0)
_SIGNED = WIDE == 4  # Arm multiplies signed bytes, so the weights lose their offset as they are read
ACTIVATION = np.int8 if WIDE else np.int16
GROUP_BYTES = GROUP * PANEL
_QUADS = GROUP // 4


def _pairs(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The sums of neighboring lanes."""
    lanes = vector.type.count
    masks = [ir.VectorType(I32, lanes // 2)(list(range(first, lanes, 2))) for first in (0, 1)]
    return builder.add(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))


def _accumulate(builder: ir.IRBuilder, sums: ir.Value, weights: ir.Value, quad: ir.Value) -> ir.Value:
    if _SIGNED:
        signed = builder.xor(weights, weights.type([-128] * 16))
        operands = signed, builder.bitcast(splat(builder, quad, 4), weights.type)
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)
    if WIDE:
        operands = builder.bitcast(weights, sums.type), splat(builder, quad, WIDE)
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * WIDE}", sums.type, sums, *operands)
    wide = ir.VectorType(I32, 32)
    activations = builder.bitcast(splat(builder, quad, 8), ir.VectorType(I16, 32))
    return builder.add(sums, _pairs(builder, builder.mul(builder.zext(weights, wide), builder.sext(activations, wide))))


def _group(rows: int) -> Any:
    channels = WIDE or 8  # in one vector of sums
    together = {0: max(1, 4 // rows), 8: 8 // rows}.get(WIDE, 4)  # vectors whose sums fit in the registers

    def add_group(
        typing: Any, codes: Any, start: Any, ahead: Any, values: Any, factors: Any, slot: Any, out: Any, row: Any
    ) -> Any:
        """out[row + r] += scale * (values[slot + r] @ weights + offset), by factors[slot + r], for each r.

        The weights start at byte `start` of `codes`. A share of the bytes from `ahead` is prefetched.
        """

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            def pointer(index: int, first: ir.Value, step: int = 1) -> ir.Value:
                data = data_of(context, builder, signature.args[index], args[index])
                return builder.gep(data, [builder.mul(first, I64(step))])

            weights, upcoming, result = pointer(0, args[1]), pointer(0, args[2]), pointer(6, args[7], PANEL)
            quads, pairs = pointer(3, args[5], GROUP), pointer(4, args[5], 2)
            floats, lines = ir.VectorType(F32, channels), 4 // rows
            strides = (weights, PANEL * 4), (quads, 4)
            for first in range(0, PANEL, channels * together):
                columns = range(first, first + channels * together, channels)
                zero = ir.VectorType(I32, WIDE or 16)(None)
                sums = {(r, c): cgutils.alloca_once_value(builder, zero) for r in range(rows) for c in columns}
                # A loop: unrolled, LLVM would regroup the sums until they no longer fit in the registers.
                with cgutils.for_range(builder, I64(_QUADS)) as loop:
                    own, quad_at = (builder.gep(x, [builder.mul(loop.index, I64(n))]) for x, n in strides)
                    ahead = builder.gep(upcoming, [builder.mul(loop.index, I64(lines * 64))])
                    for line in range(lines) if first == 0 else ():
                        prefetch_line(builder, builder.gep(ahead, [I64(line * 64)]))
                    block = {c: load(builder, own, I64(c * 4), ir.VectorType(I8, channels * 4)) for c in columns}
                    for r in range(rows):
                        quad = load(builder, quad_at, I64(r * GROUP), I32 if WIDE else I64)
                        for c in columns:
                            builder.store(_accumulate(builder, builder.load(sums[r, c]), block[c], quad), sums[r, c])
                for (r, c), held in sums.items():
                    vector = builder.load(held)
                    whole = builder.add(
                        vector if WIDE else _pairs(builder, vector),
                        splat(builder, load(builder, pairs, I64(2 * r + 1), I32), channels),
                    )
                    factor = splat(builder, load(builder, pairs, I64(2 * r), F32), channels)
                    before = load(builder, result, I64(r * PANEL + c), floats)
                    after = call(
                        builder, f"llvm.fmuladd.v{channels}f32", floats, builder.sitofp(whole, floats), factor, before
                    )
                    store(builder, result, I64(r * PANEL + c), after)

        index = types.int64
        return types.none(codes, index, index, values, factors, index, out, index), generate

    return intrinsic(add_group)


add_group_of_one, add_group_of_four = _group(1), _group(4)


@intrinsic
def quantize_group(typing: Any, x: Any, start: Any, values: Any, factors: Any, slot: Any) -> Any:
    """Turn and round GROUP floats from a flat index into `slot`, with a scale, and an offset for the weights'."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        source, rounded, pairs = (data_of(context, builder, signature.args[i], args[i]) for i in (0, 2, 3))
        floats, integers = ir.VectorType(F32, GROUP), ir.VectorType(I32, GROUP)
        group = load(builder, source, args[1], floats)
        for bit in (1 << level for level in range(GROUP.bit_length() - 1)):
            partners = builder.shuffle_vector(group, group, integers([i ^ bit for i in range(GROUP)]))
            signs = floats([-1.0 if i & bit else 1.0 for i in range(GROUP)])
            group = call(builder, f"llvm.fmuladd.v{GROUP}f32", floats, group, signs, partners)
        # Magnitudes compare as integers, and NaN as the largest, so that it reaches the scale.
        magnitudes = builder.and_(builder.bitcast(group, integers), splat(builder, I32(0x7FFFFFFF), GROUP))
        largest = call(builder, f"llvm.vector.reduce.smax.v{GROUP}i32", I32, magnitudes)
        top = builder.fadd(builder.bitcast(largest, F32), F32(2.0**-100))
        scaled = builder.fmul(group, splat(builder, builder.fdiv(F32(127), top), GROUP))
        # Adding 1.5 * 2**23 leaves the nearest integer in the low bits.
        shifted = builder.bitcast(builder.fadd(scaled, splat(builder, F32(1.5 * 2**23), GROUP)), integers)
        whole = builder.sub(shifted, splat(builder, I32(0x4B400000), GROUP))
        narrow = builder.trunc(whole, ir.VectorType(I8 if WIDE else I16, GROUP))
        store(builder, rounded, builder.mul(args[4], I64(GROUP)), narrow)
        pair = builder.gep(pairs, [builder.mul(args[4], I64(2))])
        store(builder, pair, I64(0), builder.fdiv(top, F32(127)))
        total = call(builder, f"llvm.vector.reduce.add.v{GROUP}i32", I32, whole)
        store(builder, pair, I64(1), builder.mul(total, I32(0 if _SIGNED else -128)))

    return types.none(x, types.int64, values, factors, types.int64), generate
