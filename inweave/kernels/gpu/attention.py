"""Attention with a running softmax, one program for each query and head. Long prompts go to PyTorch's kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels import attention as dispatched
from inweave.kernels.gpu.launch import launch, wait
from inweave.kernels.replay import dense

_MAX_QUERIES = 128


@triton.jit(do_not_specialize=["visible", "rows", "queries", "limits", "capacity", "reach"])
def _attend(
    query, context, visible, rows, paths, bias, out, queries, limits, capacity, reach,
    QUERY: tl.constexpr, CONTEXT: tl.constexpr, WIDTH: tl.constexpr, SIZE: tl.constexpr, GROUP: tl.constexpr,
    LANES: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    wait(EARLY)
    place, head, d = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, LANES)
    row, i = place // queries, (place % queries).to(tl.int32)
    count = tl.minimum(tl.load(visible + row * limits + tl.minimum(i, limits - 1)), capacity).to(tl.int32)
    if rows is not None:
        row = tl.load(rows + row)
    keys = context + (CONTEXT - 2 * WIDTH // GROUP) + head // GROUP * SIZE + d[None, :]
    q = tl.load(query + place * QUERY + head * SIZE + d, d < SIZE, 0).to(tl.float32) * SIZE**-0.5
    top, mass, mixed = -1e30, 0.0, tl.zeros([LANES], tl.float32)
    for start in range(0, count, BLOCK):
        j = start + tl.arange(0, BLOCK)
        slots = row * capacity + j
        if paths is not None:
            slots = tl.load(paths + slots, j < count, 0)
        inside = (j[:, None] < count) & (d[None, :] < SIZE)
        k = tl.load(keys + slots[:, None] * CONTEXT, inside, 0).to(tl.float32)
        v = tl.load(keys + slots[:, None] * CONTEXT + WIDTH // GROUP, inside, 0).to(tl.float32)
        scores = tl.sum(k * q[None, :], 1)
        if bias is not None:
            distance = tl.minimum(tl.maximum(j - tl.where(limits == queries, count - 1, i), -reach), reach)
            scores += tl.load(bias + head * (2 * reach + 1) + reach + distance).to(tl.float32)
        scores = tl.where(j < count, scores, -1e30)
        higher = tl.maximum(top, tl.max(scores, 0))
        weights, fade = tl.exp(scores - higher), tl.exp(top - higher)
        mass, mixed, top = (mass * fade + tl.sum(weights, 0), mixed * fade + tl.sum(weights[:, None] * v, 0), higher)
    tl.store(out + place * WIDTH + head * SIZE + d, mixed / mass, d < SIZE)


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None,
    paths: Tensor | None = None, group: int = 1, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    batch, queries, _ = query.shape
    if queries > _MAX_QUERIES and rows is None:
        plain = dispatched.__wrapped__  # type: ignore[attr-defined]
        return plain(query, context, visible, heads, width, rows, paths, group, bias)
    out, size = query.new_empty(batch, queries, width), width // heads
    indices = [x if x is None else dense(x, torch.long) for x in (visible, rows, paths)]
    launch(
        _attend, (batch * queries, heads), dense(query), dense(context), *indices,
        bias if bias is None else dense(bias), out, queries, visible.shape[1],
        (context if paths is None else paths).shape[1], 0 if bias is None else bias.shape[1] // 2, query.shape[2],
        context.shape[2], width, size, group, triton.next_power_of_2(size), 64 if size <= 64 else 32,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["visible", "length"])
def _rotate(
    x, visible, turns, length, STRIDE: tl.constexpr, HALF: tl.constexpr, LANES: tl.constexpr, EARLY: tl.constexpr
):
    wait(EARLY)
    place, k = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    angles = turns + tl.minimum(tl.maximum(tl.load(visible + place) - 1, 0), length - 1) * 2 * HALF + k
    cos, sin = tl.load(angles, k < HALF).to(tl.float32), tl.load(angles + HALF, k < HALF).to(tl.float32)
    x += place * STRIDE + tl.program_id(1) * 2 * HALF
    a, b = tl.load(x + k, k < HALF).to(tl.float32), tl.load(x + HALF + k, k < HALF).to(tl.float32)
    tl.store(x + k, a * cos - b * sin, k < HALF)
    tl.store(x + HALF + k, b * cos + a * sin, k < HALF)


def rotate(projected: Tensor, visible: Tensor, turns: Tensor, heads: int) -> Tensor:
    x, half = dense(projected), turns.shape[1] // 2
    sizes = len(turns), x.shape[2], half, triton.next_power_of_2(half)
    launch(_rotate, (visible.numel(), heads), x, dense(visible, torch.long), dense(turns), *sizes, num_warps=1)
    return x


@triton.jit(do_not_specialize=["slots", "rows", "length", "sources", "capacity"])
def _write(
    cache, projected, slots, rows, length, sources, capacity,
    COLUMNS: tl.constexpr, STRIDE: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    wait(EARLY)
    place, k = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(projected + place * STRIDE + (STRIDE - SIZE) + k, k < SIZE)
    row, slot = place // length, tl.load(slots + place)
    if rows is not None:
        row = tl.load(rows + row)
    if (slot >= 0) & (slot < capacity) & (row >= 0) & (row < sources):
        tl.store(cache + (row * capacity + slot) * COLUMNS + (COLUMNS - SIZE) + k, values, k < SIZE)


def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    size = min(cache.shape[2], projected.shape[2])
    launch(
        _write, (slots.numel(), triton.cdiv(size, 1024)), cache, dense(projected), dense(slots, torch.long),
        rows if rows is None else dense(rows, torch.long), slots.shape[1], *cache.shape, projected.shape[2], size, 1024,
    )  # fmt: skip
