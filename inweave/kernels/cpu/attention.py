"""Attention that reads only the visible keys, where they lie.

Up to four queries that read the same keys go together: neighboring tokens, or the heads of a group.
Each does the arithmetic that it would do alone, so a result does not depend on the batch.
"""

from typing import Any

import numpy as np
from torch import Tensor

from inweave.kernels.cpu.arrays import entries, floats, indices
from inweave.kernels.cpu.scalar import f32, inlined, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import (
    FEATURES,
    LANES,
    exp,
    filled,
    float_at,
    larger,
    multiply_add,
    peak,
    prefetch,
    put_totals,
    put_vector,
    stored,
    total,
    vector_at,
)
from inweave.kernels.replay import dense, fresh

_WORTH_A_THREAD = 1 << 14  # entries of keys read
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
def _four(places: Any, j: int) -> Any:
    return places[u64(j)], places[u64(j + 1)], places[u64(j + 2)], places[u64(j + 3)]


@inlined
def _score(
    query: Any, starts: Any, n: int, flat: Any, places: Any, first: int, size: int, count: int, out: Any
) -> None:
    """Four queries by four keys, or one by eight. `places` has valid entries past `count`."""
    whole, zeros, pitch = size - size % LANES, (filled(0), filled(0), filled(0), filled(0)), out.shape[1]
    q0, q1, q2, q3 = _four(starts, 0)
    for j in range(0, count if n > 1 else 0, 4):
        a = b = c = d = zeros
        own = _four(places, j)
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
        own, later = _four(places, j), _four(places, j + 4)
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
def _mix(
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
def _soften(weights: Any, i: int, count: int, longest: int, scale: Any) -> Any:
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
def _tiles(visible: np.ndarray, rows: np.ndarray, last_row: int, queries: int, group: int, longest: int) -> np.ndarray:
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


@kernel
def _attend(
    part: int, parts: int, query: np.ndarray, context: np.ndarray, visible: np.ndarray, rows: np.ndarray,
    paths: np.ndarray, heads: int, group: int, bias: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    _, queries, width = out.shape
    size, (sources, capacity, stride), groups = width // heads, context.shape, heads // group
    scale, reach, longest = f32(size**-0.5), bias.shape[1] // 2, paths.shape[1] if len(paths) else capacity
    longest = max(min(visible.max(), longest), 0)
    weights, places = np.zeros((4, longest + 2 * LANES), np.float32), np.zeros(longest + LANES, np.int64)
    flat_query, flat, flat_out = query.reshape(-1), context.reshape(-1), out.reshape(-1)

    tiles = _tiles(visible, rows, (len(paths) or sources) - 1, queries, group, longest)
    used = len(tiles)

    starts, factors = np.empty(8, np.int64), np.empty(4, np.float32)
    located, known, fetched = -1, 0, 0  # the row that `places` is for, its filled entries, and its groups asked for
    # A head's keys stay in the cache for the tiles that share a long prefix. Short contexts stream best row by row.
    by_head = longest > 96 and used >= 2 * parts
    for task in range(part, used * groups, parts) if by_head else share(used * groups, part, parts):
        which, t = (task // used, task % used) if by_head else (task % groups, task // groups)
        tile = tiles[t]
        row, n, count, first = tile.row, tile.n, tile.longest, stride - 2 * groups * size
        if row != located:
            located, known, fetched = row, 0, 0
        for j in range(known, count):
            slot = min(max(paths[row, u64(j)], 0), capacity - 1) if len(paths) else row * capacity + j
            places[u64(j)] = slot * stride + first
        known = max(known, count)
        if which >= fetched and not by_head:  # the entries are too scattered for the hardware
            fetched = which + 1
            for j in range(count):
                for k in range(which * size, fetched * size, 64 // flat.itemsize):
                    prefetch(flat, places[u64(j)] + k)
                    prefetch(flat, places[u64(j)] + k + groups * size)
        for i in range(4):  # where each query is in the input and the output; the last stands for those missing
            token, column = tile.tokens[min(i, n - 1)], (which * group + tile.heads[min(i, n - 1)]) * size
            starts[i], starts[4 + i] = token * query.shape[2] + column, token * width + column
        _score(flat_query, starts, n, flat, places, which * size, size, count, weights)
        for i in range(n):
            for j in range(tile.counts[i] if len(bias) else 0):
                distance = min(max(j - tile.places[i], -reach), reach)
                weights[i, j] += bias[which * group + tile.heads[i], distance + reach] / scale
            factors[i] = _soften(weights, i, tile.counts[i], count, scale)
        _mix(weights, factors, n, flat, places, (groups + which) * size, size, count, flat_out, _four(starts, 4))


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None,
    paths: Tensor | None = None, group: int = 1, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    out, longest = fresh(*query.shape[:2], width), (context if paths is None else paths).shape[1]
    pieces = min(out.numel() * longest // _WORTH_A_THREAD, len(query) * heads // group)
    arrays = floats(query), entries(context), indices(visible), indices(rows), indices(paths).reshape(-1, longest)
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
            place[k] = stored(cache, source[k])


def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    spread(
        _write, projected.numel() // _WORTH_A_THREAD, entries(cache), floats(projected), indices(slots), indices(rows)
    )
