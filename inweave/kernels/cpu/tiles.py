"""Attention for up to four queries that read the same keys: neighboring tokens, or the heads of a group.

Each does the arithmetic that it would do alone, so a result does not depend on the batch.
"""

from typing import Any

import numpy as np

from inweave.kernels.cpu.scalar import f32, inlined, kernel
from inweave.kernels.cpu.vector import (
    FEATURES,
    LANES,
    exp,
    filled,
    float_at,
    larger,
    multiply_add,
    peak,
    put_totals,
    put_vector,
    total,
    vector_at,
)

_TOGETHER = 4 if "+avx512f" in FEATURES else 1  # queries whose sums fit in the registers
_TILE = np.dtype(
    [(name, np.int64) for name in ("row", "n", "longest")]
    + [(name, np.int64, 4) for name in ("tokens", "heads", "counts", "places")]
)
u64 = np.uint64


@inlined
def _at_four(array: Any, starts: Any, offset: int) -> Any:
    a, b = vector_at(array, starts[0] + offset), vector_at(array, starts[1] + offset)
    return a, b, vector_at(array, starts[2] + offset), vector_at(array, starts[3] + offset)


@inlined
def _add_four(factor: Any, vectors: Any, sums: Any) -> Any:
    a, b = multiply_add(factor, vectors[0], sums[0]), multiply_add(factor, vectors[1], sums[1])
    return a, b, multiply_add(factor, vectors[2], sums[2]), multiply_add(factor, vectors[3], sums[3])


@inlined
def four(places: Any, j: int) -> Any:
    return places[u64(j)], places[u64(j + 1)], places[u64(j + 2)], places[u64(j + 3)]


@inlined
def score(query: Any, starts: Any, n: int, flat: Any, places: Any, first: int, size: int, count: int, out: Any) -> None:
    """Four queries by four keys, or one by eight. `places` has valid entries past `count`."""
    whole, zeros, pitch = size - size % LANES, (filled(0), filled(0), filled(0), filled(0)), out.shape[1]
    q0, q1, q2, q3 = four(starts, 0)
    for j in range(0, count if n > 1 else 0, 4):
        a = b = c = d = zeros
        own = four(places, j)
        for k in range(0, whole, LANES):
            keys = _at_four(flat, own, first + k)
            a, b = _add_four(vector_at(query, q0 + k), keys, a), _add_four(vector_at(query, q1 + k), keys, b)
            c, d = _add_four(vector_at(query, q2 + k), keys, c), _add_four(vector_at(query, q3 + k), keys, d)
        put_totals(out, j, a)
        put_totals(out, pitch + j, b)
        put_totals(out, 2 * pitch + j, c)
        put_totals(out, 3 * pitch + j, d)
    for j in range(0, count if n == 1 else 0, 8):
        a = b = zeros
        own, later = four(places, j), four(places, j + 4)
        for k in range(0, whole, LANES):
            v = vector_at(query, q0 + k)
            a, b = _add_four(v, _at_four(flat, own, first + k), a), _add_four(v, _at_four(flat, later, first + k), b)
        put_totals(out, j, a + b)
    for k in range(whole, size):
        for i in range(n):
            for j in range(count):
                out[i, j] += query[starts[i] + k] * float_at(flat, places[j] + first + k)


@inlined
def _put_four(out: Any, start: int, offsets: Any, sums: Any, factor: Any) -> None:
    scaled = _add_four(filled(factor), sums, (filled(0), filled(0), filled(0), filled(0)))
    put_vector(out, start + offsets[0], scaled[0])
    put_vector(out, start + offsets[1], scaled[1])
    put_vector(out, start + offsets[2], scaled[2])
    put_vector(out, start + offsets[3], scaled[3])


@inlined
def mix(
    weights: Any, factors: Any, n: int, flat: Any, places: Any, first: int, size: int, count: int, out: Any, starts: Any
) -> None:
    """Four vectors of each value at a time. Past the edge, the last one is computed again."""
    whole, zeros = size - size % LANES, (filled(0), filled(0), filled(0), filled(0))
    for k in range(0, whole, 4 * LANES):
        own = k, min(k + LANES, whole - LANES), min(k + 2 * LANES, whole - LANES), min(k + 3 * LANES, whole - LANES)
        a = b = c = d = zeros
        for j in range(u64(count if n == 1 else 0)):
            a = _add_four(filled(weights[0, j]), _at_four(flat, own, places[j] + first), a)
        for j in range(u64(count if n > 1 else 0)):
            values = _at_four(flat, own, places[j] + first)
            a, b = _add_four(filled(weights[0, j]), values, a), _add_four(filled(weights[1, j]), values, b)
            c, d = _add_four(filled(weights[2, j]), values, c), _add_four(filled(weights[3, j]), values, d)
        _put_four(out, starts[0], own, a, factors[0])
        if n > 1:
            _put_four(out, starts[1], own, b, factors[1])
        if n > 2:
            _put_four(out, starts[2], own, c, factors[2])
        if n > 3:
            _put_four(out, starts[3], own, d, factors[3])
    for k in range(whole, size):
        for i in range(n):
            mixed = f32(0)
            for j in range(count):
                mixed += weights[i, j] * float_at(flat, places[j] + first + k)
            out[starts[i] + k] = mixed * factors[i]


@inlined
def soften(weights: Any, i: int, count: int, longest: int, scale: Any) -> Any:
    """Exponentials of row i's first `count`, then zeros up to `longest`. Returns the inverse of their sum."""
    start, tops, masses = i * weights.shape[1], filled(-1e30), filled(0)
    put_vector(weights, start + count, tops)  # whole vectors need no scalar tail
    for j in range(start, start + count, LANES):
        tops = larger(tops, vector_at(weights, j))
    lowered = filled(-peak(tops))
    for j in range(start, start + longest, LANES):
        below = multiply_add(vector_at(weights, j), filled(1), lowered)
        own = exp(multiply_add(below, filled(scale), filled(0))) if j < start + count else filled(0)
        put_vector(weights, j, own)
        masses = multiply_add(own, filled(1), masses)
    return f32(1) / total(masses)


@kernel
def tiles_of(
    visible: np.ndarray, rows: np.ndarray, last_row: int, queries: int, group: int, longest: int
) -> np.ndarray:
    """The queries of one group of heads, as they go together."""
    tiles, used = np.empty(len(visible) * queries * group, _TILE), 0
    for b in range(len(visible)):
        row = min(max(rows[b] if len(rows) else b, 0), last_row)
        for i in range(queries):
            count = max(min(visible[b, min(i, visible.shape[1] - 1)], longest), 0)
            for head in range(group):
                if not used or tiles[used - 1].row != row or tiles[used - 1].n == _TOGETHER:
                    tiles[used].row, tiles[used].n, tiles[used].longest, used = row, 0, 0, used + 1
                tile = tiles[used - 1]
                tile.tokens[tile.n], tile.heads[tile.n], tile.counts[tile.n] = b * queries + i, head, count
                tile.places[tile.n] = count - 1 if visible.shape[1] == queries else i
                tile.n, tile.longest = tile.n + 1, max(tile.longest, count)
    return tiles[:used]
