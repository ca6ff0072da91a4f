"""Attention that reads only the visible keys, where they lie."""

from typing import Any

import numpy as np
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.scalar import exp, f32, inlined, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import LANES, filled, larger, multiply_add, prefetch, put_totals, put_vector, vector_at
from inweave.kernels.replay import dense, fresh

_WORTH_A_THREAD = 1 << 14  # entries of keys read
u64 = np.uint64


@inlined
def _score(query: Any, q: int, flat: Any, places: Any, first: int, size: int, count: int, weights: Any) -> None:
    """Eight keys at a time. `places` has valid entries past `count`."""
    whole = size - size % LANES
    for j in range(0, count, 8):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = filled(0)
        k0, k1, k2, k3 = places[u64(j)], places[u64(j + 1)], places[u64(j + 2)], places[u64(j + 3)]
        k4, k5, k6, k7 = places[u64(j + 4)], places[u64(j + 5)], places[u64(j + 6)], places[u64(j + 7)]
        for d in range(first, first + whole, LANES):
            v = vector_at(query, q + d - first)
            s0, s1 = multiply_add(v, vector_at(flat, k0 + d), s0), multiply_add(v, vector_at(flat, k1 + d), s1)
            s2, s3 = multiply_add(v, vector_at(flat, k2 + d), s2), multiply_add(v, vector_at(flat, k3 + d), s3)
            s4, s5 = multiply_add(v, vector_at(flat, k4 + d), s4), multiply_add(v, vector_at(flat, k5 + d), s5)
            s6, s7 = multiply_add(v, vector_at(flat, k6 + d), s6), multiply_add(v, vector_at(flat, k7 + d), s7)
        put_totals(weights, j, (s0, s1, s2, s3, s4, s5, s6, s7))
    for d in range(whole, size):
        for j in range(count):
            weights[j] += query[q + d] * flat[places[j] + first + d]


@inlined
def _mix(weights: Any, mass: Any, flat: Any, places: Any, first: int, size: int, count: int, out: Any, o: int) -> None:
    """Four vectors of each value at a time. Past the edge, the last one is computed again."""
    whole, inverse = size - size % LANES, filled(f32(1) / mass)
    for d0 in range(0, whole, 4 * LANES):
        d1, d2, d3 = (
            min(d0 + LANES, whole - LANES),
            min(d0 + 2 * LANES, whole - LANES),
            min(d0 + 3 * LANES, whole - LANES),
        )
        a0 = a1 = a2 = a3 = filled(0)
        for j in range(count):
            w, v = filled(weights[u64(j)]), places[u64(j)] + first
            a0, a1 = multiply_add(w, vector_at(flat, v + d0), a0), multiply_add(w, vector_at(flat, v + d1), a1)
            a2, a3 = multiply_add(w, vector_at(flat, v + d2), a2), multiply_add(w, vector_at(flat, v + d3), a3)
        put_vector(out, o + d0, multiply_add(a0, inverse, filled(0)))
        put_vector(out, o + d1, multiply_add(a1, inverse, filled(0)))
        put_vector(out, o + d2, multiply_add(a2, inverse, filled(0)))
        put_vector(out, o + d3, multiply_add(a3, inverse, filled(0)))
    for d in range(whole, size):
        mixed = f32(0)
        for j in range(count):
            mixed += weights[j] * flat[places[j] + first + d]
        out[o + d] = mixed / mass


@kernel
def _attend(
    part: int, parts: int, query: np.ndarray, context: np.ndarray, visible: np.ndarray, rows: np.ndarray,
    paths: np.ndarray, heads: int, group: int, bias: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    batch, queries, width = out.shape
    size, (sources, capacity, stride) = width // heads, context.shape
    scale, reach, longest = f32(size**-0.5), bias.shape[1] // 2, paths.shape[1] if len(paths) else capacity
    weights, places = np.zeros(longest + 2 * LANES, np.float32), np.zeros(longest + LANES, np.int64)
    flat_query, flat, flat_out = query.reshape(-1), context.reshape(-1), out.reshape(-1)
    located, known = -1, 0  # the row that `places` is for, and how much of it is filled
    # A head's keys stay in the cache for the rows that share a long prefix. Short contexts stream best row by row.
    by_head = visible.max() > 96
    for task in share(batch * heads, part, parts):
        head, b = (task // batch, task % batch) if by_head else (task % heads, task // heads)
        row = min(max(rows[b] if len(rows) else b, 0), (len(paths) or sources) - 1)
        keys = stride - 2 * width // group + head // group * size
        for i in range(queries):
            count = min(visible[b, min(i, visible.shape[1] - 1)], longest)
            known = known if row == located else 0
            if len(paths):
                for j in range(known, count):
                    places[u64(j)] = min(max(paths[row, u64(j)], 0), capacity - 1) * stride
            else:
                for j in range(known, count):
                    places[u64(j)] = (row * capacity + j) * stride
            located, known = row, max(known, count)
            if i == 0 and (batch == 1 or not by_head):  # the next head's entries are too scattered for the hardware
                for j in range(count):
                    for d in range(keys + size, keys + 2 * size, LANES):
                        prefetch(flat, places[u64(j)] + d)
                        prefetch(flat, places[u64(j)] + d + width // group)
            _score(
                flat_query, (b * queries + i) * query.shape[2] + head * size, flat, places, keys, size, count, weights
            )
            if len(bias):
                at = count - 1 if visible.shape[1] == queries else i
                for j in range(count):
                    weights[j] += bias[head, min(max(j - at, -reach), reach) + reach] / scale

            put_vector(weights, count, filled(-1e30))  # whole vectors need no scalar tail
            padded = (count + LANES - 1) // LANES * LANES
            top, mass = f32(-1e30), f32(0)
            for j in range(padded):
                top = larger(top, weights[j])
            for j in range(padded):
                weights[j] = exp((weights[j] - top) * scale)
                mass += weights[j]
            o = (b * queries + i) * width + head * size
            _mix(weights, mass, flat, places, keys + width // group, size, count, flat_out, o)


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None,
    paths: Tensor | None = None, group: int = 1, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    out, longest = fresh(*query.shape[:2], width), (context if paths is None else paths).shape[1]
    pieces = min(out.numel() * longest // _WORTH_A_THREAD, len(query) * heads)
    arrays = floats(query), floats(context), indices(visible), indices(rows), indices(paths).reshape(-1, longest)
    added = floats(bias, -1, 1 if bias is None else bias.shape[1])
    spread(_attend, pieces, *arrays, heads, group, added, out.numpy())
    return out


@kernel
def _rotate(part: int, parts: int, x: np.ndarray, visible: np.ndarray, turns: np.ndarray, heads: int) -> None:
    half = turns.shape[1] // 2
    for row in share(len(x), part, parts):
        if not 0 < visible[row] <= len(turns):
            raise IndexError("a position is outside its table")
        cos, sin = turns[visible[row] - 1], turns[visible[row] - 1, half:]
        for head in range(heads):
            a, b = x[row, 2 * head * half :], x[row, (2 * head + 1) * half :]
            for k in range(half):
                a[k], b[k] = a[k] * cos[k] - b[k] * sin[k], b[k] * cos[k] + a[k] * sin[k]


def rotate(projected: Tensor, visible: Tensor, turns: Tensor, heads: int) -> Tensor:
    x = dense(projected)
    spread(
        _rotate,
        x.numel() // _WORTH_A_THREAD,
        floats(x, -1, x.shape[2]),
        indices(visible).reshape(-1),
        floats(turns),
        heads,
    )
    return x


@kernel
def _write(
    part: int, parts: int, cache: np.ndarray, projected: np.ndarray, slots: np.ndarray, rows: np.ndarray
) -> None:
    size = min(cache.shape[2], projected.shape[2])
    for token in share(slots.size, part, parts):
        b, i = divmod(token, slots.shape[1])
        row = rows[b] if len(rows) else b
        if not (0 <= slots[b, i] < cache.shape[1] and 0 <= row < len(cache)):
            raise IndexError("a place is outside the cache")
        source, place = projected[b, i, projected.shape[2] - size :], cache[row, slots[b, i], cache.shape[2] - size :]
        for k in range(size):
            place[k] = source[k]


def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    spread(
        _write, projected.numel() // _WORTH_A_THREAD, cache.numpy(), floats(projected), indices(slots), indices(rows)
    )
