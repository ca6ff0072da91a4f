"""The products of a block of rows with PANEL rows of a matrix, in int8 or float32."""

from typing import Any

import numpy as np
from torch import Tensor

from inweave.kernels.cpu.arrays import floats
from inweave.kernels.cpu.dot import ACTIVATION, GROUP_BYTES, add_group_of_four, add_group_of_one, quantize_group
from inweave.kernels.cpu.scalar import kernel
from inweave.kernels.cpu.vector import LANES, filled, multiply_add, total, vector_at
from inweave.kernels.int8 import GROUP, PANEL, Int8Weight

_PREFETCH = 4096  # bytes ahead of a single row's stream


def matrix(weight: Tensor | Int8Weight) -> tuple[np.ndarray, np.ndarray]:
    """The weight and its scales as `multiply` takes them."""
    return (weight.codes, weight.scales) if isinstance(weight, Int8Weight) else (floats(weight), floats(None))


@kernel
def prepare(x: np.ndarray, weight: np.ndarray) -> Any:
    """The rows of x as `multiply` takes them: for int8 weights, bytes with a scale for each group."""
    rows, width = x.shape
    groups = (width + GROUP - 1) // GROUP if weight.ndim == 4 else 0
    stride = (rows + 3) // 4 * 4
    values = np.empty((groups, stride, GROUP), ACTIVATION)  # rows past the last are multiplied, but not used
    scales, offsets = np.zeros((groups, stride), np.float32), np.empty((groups, stride), np.int32)
    whole, rest = min(width // GROUP, groups), np.zeros(GROUP, np.float32)
    for row in range(rows):
        for group in range(whole):
            quantize_group(x, row * width + group * GROUP, values, scales, offsets, group * stride + row)
        if whole < groups:
            for i in range(width - whole * GROUP):
                rest[i] = x[row, whole * GROUP + i]
            quantize_group(rest, 0, values, scales, offsets, whole * stride + row)
    return x, values, scales, offsets


@kernel
def multiply(prepared: Any, weight: np.ndarray, scales: np.ndarray, panel: int, out: np.ndarray) -> None:
    """Fill out[row, channel]; `out` has room for the rows rounded up to four."""
    x, values, group_scales, offsets = prepared
    if weight.ndim == 4:
        groups, stride, _ = values.shape
        start, size = panel * groups * GROUP_BYTES, groups * GROUP_BYTES
        for row in range(stride):
            for channel in range(PANEL):
                out[row, channel] = 0
        for row in range(0, len(x), 4):
            for group in range(groups):
                at, slot = start + group * GROUP_BYTES, group * stride + row
                if row + 1 == len(x):
                    add_group_of_one(weight, at, at + _PREFETCH, values, group_scales, offsets, slot, out, row)
                else:  # successive tiles fetch the next panel, a quarter each
                    ahead = start + size + (row // 4 % 4 * groups + group) * (GROUP_BYTES // 4)
                    add_group_of_four(weight, at, ahead, values, group_scales, offsets, slot, out, row)
        own = scales[panel * PANEL :]
        for row in range(len(x)):
            for channel in range(PANEL):
                out[row, channel] *= own[channel]
    else:
        _multiply_floats(x, weight, panel * PANEL, out)


@kernel
def _multiply_floats(x: np.ndarray, weight: np.ndarray, first: int, out: np.ndarray) -> None:
    """Four channels and two rows at a time. Past an edge, the last one is computed again."""
    width, last = x.shape[1], len(weight) - 1
    whole = width - width % LANES
    for c in range(0, min(PANEL, len(weight) - first), 4):
        w0, w1, w2, w3 = (first + c, min(first + c + 1, last), min(first + c + 2, last), min(first + c + 3, last))
        for r in range(0, len(x), 2):
            s = min(r + 1, len(x) - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = filled(0)
            for k in range(0, whole, LANES):
                a, b = vector_at(x, r * width + k), vector_at(x, s * width + k)
                v0, v1 = vector_at(weight, w0 * width + k), vector_at(weight, w1 * width + k)
                v2, v3 = vector_at(weight, w2 * width + k), vector_at(weight, w3 * width + k)
                a0, a1 = multiply_add(a, v0, a0), multiply_add(a, v1, a1)
                a2, a3 = multiply_add(a, v2, a2), multiply_add(a, v3, a3)
                b0, b1 = multiply_add(b, v0, b0), multiply_add(b, v1, b1)
                b2, b3 = multiply_add(b, v2, b2), multiply_add(b, v3, b3)
            out[r, c], out[r, c + 1], out[r, c + 2], out[r, c + 3] = (total(a0), total(a1), total(a2), total(a3))
            out[r + 1, c], out[r + 1, c + 1] = total(b0), total(b1)
            out[r + 1, c + 2], out[r + 1, c + 3] = total(b2), total(b3)
            for k in range(whole, width):
                for i, w in enumerate((w0, w1, w2, w3)):
                    out[r, c + i] += x[r, k] * weight[w, k]
                    out[r + 1, c + i] += x[s, k] * weight[w, k]
