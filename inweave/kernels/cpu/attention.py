"""Attention that reads only the visible keys, where they lie."""

import numpy as np
from torch import Tensor

from inweave.kernels.cpu.arrays import entries, floats, holds_halves, indices
from inweave.kernels.cpu.scalar import f32, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.tiles import four, mix, score, soften, tiles_of, u64
from inweave.kernels.cpu.vector import LANES, prefetch, stored
from inweave.kernels.replay import dense, fresh

_WORTH_A_THREAD = 1 << 14  # entries of keys read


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

    tiles = tiles_of(visible, rows, (len(paths) or sources) - 1, queries, group, longest)
    used, starts, factors = len(tiles), np.empty(8, np.int64), np.empty(4, np.float32)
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
        score(flat_query, starts, n, flat, places, which * size, size, count, weights)
        for i in range(n):
            for j in range(tile.counts[i] if len(bias) else 0):
                distance = min(max(j - tile.places[i], -reach), reach)
                weights[i, j] += bias[which * group + tile.heads[i], distance + reach] / scale
            factors[i] = soften(weights, i, tile.counts[i], count, scale)
        mix(weights, factors, n, flat, places, (groups + which) * size, size, count, flat_out, four(starts, 4))


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None,
    paths: Tensor | None = None, group: int = 1, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    out, longest = fresh(*query.shape[:2], width), (context if paths is None else paths).shape[1]
    pieces = min(out.numel() * longest // _WORTH_A_THREAD, len(query) * heads // group)
    keys = entries(dense(context)) if holds_halves(context) else floats(context)
    arrays = floats(query), keys, indices(visible), indices(rows), indices(paths).reshape(-1, longest)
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
