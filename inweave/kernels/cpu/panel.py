"""The products of a block of rows with PANEL rows of a matrix, in int8 or float32."""

import math

import numpy as np
from torch import Tensor

from inweave.kernels.cpu.arrays import floats
from inweave.kernels.cpu.dot import ACTIVATION, GROUP_BYTES, add_group_of_four, add_group_of_one, quantize_group
from inweave.kernels.cpu.scalar import inlined, kernel
from inweave.kernels.cpu.vector import LANES, filled, multiply_add, put_vector, total, vector_at
from inweave.kernels.int8 import GROUP, PANEL, Int8Weight
from inweave.kernels.replay import fresh_array

_PREFETCH = 4096  # bytes ahead of a single row's stream
NO_ROOM = np.empty((0, 0, 4, GROUP), ACTIVATION), np.empty(0, np.float32)


def matrix(weight: Tensor | Int8Weight) -> tuple[np.ndarray, np.ndarray]:
    """The weight and its scales as `multiply` takes them."""
    return (weight.codes, weight.scales) if isinstance(weight, Int8Weight) else (floats(weight), floats(None))


def room_for(rows: int, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows as int8 weights take them: tiles of four rows, with bytes, a scale and an offset for each group."""
    if weight.ndim != 4:
        return NO_ROOM
    shape = -(-rows // 4), weight.shape[1] * 4 // GROUP, 4
    slots, size = math.prod(shape), GROUP * np.dtype(ACTIVATION).itemsize // 4
    block = fresh_array(slots * (size + 2))
    return block[: slots * size].view(ACTIVATION).reshape(*shape, GROUP), block[slots * size :]


@inlined
def quantize(x: np.ndarray, row: int, rows: int, values: np.ndarray, factors: np.ndarray) -> None:
    """Store the vector x as one of `rows`. A tile's unused rows are multiplied too, by a scale of zero."""
    groups, whole = values.shape[1], len(x) // GROUP
    first = row // 4 * groups * 4 + row % 4
    for group in range(min(whole, groups)):
        quantize_group(x, group * GROUP, values, factors, first + group * 4)
    if whole < groups:
        rest = np.zeros(GROUP, np.float32)
        for i in range(len(x) - whole * GROUP):
            rest[i] = x[whole * GROUP + i]
        quantize_group(rest, 0, values, factors, first + whole * 4)
    for unused in range(1, 4 - row % 4 if row + 1 == rows else 0):
        for group in range(groups):
            factors[2 * (first + group * 4 + unused)] = 0


@kernel
def multiply(
    x: np.ndarray, values: np.ndarray, factors: np.ndarray, first: int, weight: np.ndarray, scales: np.ndarray,
    panel: int, out: np.ndarray,
) -> None:  # fmt: skip
    """Fill out[row, channel] for the rows x, which are quantized from row `first`. `out` has room for whole tiles."""
    if weight.ndim == 4:
        groups = values.shape[1]
        start, size, own = panel * groups * GROUP_BYTES, groups * GROUP_BYTES, scales[panel * PANEL :]
        for row in range(0, len(x), 4):
            for i in range(0, 4 * PANEL, LANES):
                put_vector(out, row * PANEL + i, filled(0))
            for group in range(groups):
                at, slot = start + group * GROUP_BYTES, (first + row) * groups + group * 4
                if row + 1 == len(x):
                    add_group_of_one(weight, at, at + _PREFETCH, values, factors, slot, out, row)
                else:  # successive tiles fetch the next panel, a quarter each
                    ahead = start + size + (row // 4 % 4 * groups + group) * (GROUP_BYTES // 4)
                    add_group_of_four(weight, at, ahead, values, factors, slot, out, row)
        for row in range(len(x)):
            for i in range(0, PANEL, LANES):
                put_vector(
                    out, row * PANEL + i, multiply_add(vector_at(out, row * PANEL + i), vector_at(own, i), filled(0))
                )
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
