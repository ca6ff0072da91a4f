"""Attention that reads only the visible keys, where they lie."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.scalar import exp, f32, kernel, parallel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import LANES, filled, larger, multiply_add, put_vector, total, vector_at
from inweave.kernels.replay import launch

_WORTH_A_THREAD = 1 << 15  # entries of keys read


@kernel
def _attend(
    part: int, parts: int, query: np.ndarray, context: np.ndarray, visible: np.ndarray, rows: np.ndarray,
    heads: int, out: np.ndarray,
) -> None:  # fmt: skip
    batch, queries, width = out.shape
    size, (sources, capacity, stride) = width // heads, context.shape
    whole, scale = size - size % LANES, f32(size**-0.5)
    weights = np.zeros(capacity + 2 * LANES, np.float32)
    flat_query, flat, flat_out = query.reshape(-1), context.reshape(-1), out.reshape(-1)
    for task in share(batch * heads, part, parts):
        b, head = task // heads, task % heads
        keys = (
            min(max(rows[b] if len(rows) else b, 0), sources - 1) * capacity * stride + stride - 2 * width + head * size
        )
        for i in range(queries):
            count = min(visible[b, min(i, visible.shape[1] - 1)], capacity)
            q, o = (b * queries + i) * query.shape[2] + head * size, (b * queries + i) * width + head * size
            for j in range(0, count, 4):
                k0, k1 = keys + j * stride, keys + min(j + 1, count - 1) * stride
                k2, k3 = keys + min(j + 2, count - 1) * stride, keys + min(j + 3, count - 1) * stride
                s0 = s1 = s2 = s3 = filled(0)
                for d in range(0, whole, LANES):
                    v = vector_at(query, q + d)
                    s0, s1 = (
                        multiply_add(v, vector_at(flat, k0 + d), s0),
                        multiply_add(v, vector_at(flat, k1 + d), s1),
                    )
                    s2, s3 = (
                        multiply_add(v, vector_at(flat, k2 + d), s2),
                        multiply_add(v, vector_at(flat, k3 + d), s3),
                    )
                weights[j], weights[j + 1], weights[j + 2], weights[j + 3] = (
                    total(s0),
                    total(s1),
                    total(s2),
                    total(s3),
                )
            for d in range(whole, size):
                for j in range(count):
                    weights[j] += flat_query[q + d] * flat[keys + j * stride + d]

            put_vector(weights, count, filled(-1e30))  # whole vectors need no scalar tail
            padded = weights[: (count + LANES - 1) // LANES * LANES]
            top, mass = f32(-1e30), f32(0)
            for j in range(len(padded)):
                top = larger(top, padded[j])
            for j in range(len(padded)):
                padded[j] = exp((padded[j] - top) * scale)
                mass += padded[j]

            values, inverse = keys + width, filled(f32(1) / mass)
            for d in range(0, whole, 2 * LANES):
                e = min(d + LANES, whole - LANES)
                a0 = a1 = b0 = b1 = filled(0)
                for j in range(0, count, 2):
                    v0, v1 = values + j * stride, values + min(j + 1, count - 1) * stride
                    w0, w1 = filled(weights[j]), filled(weights[j + 1])
                    a0, a1 = (
                        multiply_add(w0, vector_at(flat, v0 + d), a0),
                        multiply_add(w1, vector_at(flat, v1 + d), a1),
                    )
                    b0, b1 = (
                        multiply_add(w0, vector_at(flat, v0 + e), b0),
                        multiply_add(w1, vector_at(flat, v1 + e), b1),
                    )
                put_vector(out, o + d, multiply_add(a0, inverse, multiply_add(a1, inverse, filled(0))))
                put_vector(out, o + e, multiply_add(b0, inverse, multiply_add(b1, inverse, filled(0))))
            for d in range(whole, size):
                mixed = f32(0)
                for j in range(count):
                    mixed += weights[j] * flat[values + j * stride + d]
                flat_out[o + d] = mixed / mass


@parallel
def _attend_all(parts: int, query: Any, context: Any, visible: Any, rows: Any, heads: int, out: Any) -> None:
    for part in prange(parts):
        _attend(np.int64(part), parts, query, context, visible, rows, heads, out)


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None
) -> Tensor:
    out = torch.empty(*query.shape[:2], width)
    pieces = min(out.numel() * context.shape[1] // _WORTH_A_THREAD, len(query) * heads)
    arrays = floats(query), floats(context), indices(visible), indices(rows)
    spread(_attend, _attend_all, pieces, *arrays, heads, out.numpy())
    return out


@kernel
def _write(cache: np.ndarray, projected: np.ndarray, slots: np.ndarray, rows: np.ndarray) -> None:
    size = cache.shape[2]
    for b in range(len(slots)):
        row = rows[b] if len(rows) else b
        for i in range(slots.shape[1]):
            if not (0 <= slots[b, i] < cache.shape[1] and 0 <= row < len(cache)):
                raise IndexError("a place is outside the cache")
            source, place = projected[b, i, projected.shape[2] - size :], cache[row, slots[b, i]]
            for k in range(size):
                place[k] = source[k]


def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    launch(_write, cache.numpy(), floats(projected), indices(slots), indices(rows))
