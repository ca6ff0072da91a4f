"""Attention with a running softmax, one program for each query and head. Long prompts go to PyTorch's kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels import attention as dispatched
from inweave.kernels.replay import dense

_MAX_QUERIES = 128


@triton.jit(do_not_specialize=["queries", "limits", "capacity"])
def _attend(
    query, context, visible, rows, out, queries, limits, capacity,
    QUERY: tl.constexpr, CONTEXT: tl.constexpr, WIDTH: tl.constexpr, SIZE: tl.constexpr, LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    place, head, d = tl.program_id(0).to(tl.int64), tl.program_id(1) * SIZE, tl.arange(0, LANES)
    row = place // queries
    count = tl.minimum(tl.load(visible + row * limits + tl.minimum(place % queries, limits - 1)), capacity).to(tl.int32)
    if rows is not None:
        row = tl.load(rows + row)
    keys = context + row * capacity * CONTEXT + (CONTEXT - 2 * WIDTH) + head + d[None, :]
    q = tl.load(query + place * QUERY + head + d, d < SIZE, 0).to(tl.float32) * SIZE**-0.5
    top, mass, mixed = -1e30, 0.0, tl.zeros([LANES], tl.float32)
    for start in range(0, count, BLOCK):
        j = start + tl.arange(0, BLOCK)
        inside = (j[:, None] < count) & (d[None, :] < SIZE)
        k = tl.load(keys + j[:, None] * CONTEXT, inside, 0).to(tl.float32)
        v = tl.load(keys + j[:, None] * CONTEXT + WIDTH, inside, 0).to(tl.float32)
        scores = tl.where(j < count, tl.sum(k * q[None, :], 1), -1e30)
        higher = tl.maximum(top, tl.max(scores, 0))
        weights, fade = tl.exp(scores - higher), tl.exp(top - higher)
        mass, mixed, top = (mass * fade + tl.sum(weights, 0), mixed * fade + tl.sum(weights[:, None] * v, 0), higher)
    tl.store(out + place * WIDTH + head + d, mixed / mass, d < SIZE)


def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None
) -> Tensor:
    batch, queries, _ = query.shape
    if queries > _MAX_QUERIES:
        return dispatched.__wrapped__(query, context, visible, heads, width, rows)  # type: ignore[attr-defined]
    out, size = query.new_empty(batch, queries, width), width // heads
    _attend[(batch * queries, heads)](
        dense(query), dense(context), dense(visible, torch.long), rows if rows is None else dense(rows,
        torch.long), out,
        queries, visible.shape[1], context.shape[1], query.shape[2], context.shape[2], width, size,
        triton.next_power_of_2(size), 64,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["length", "sources", "capacity"])
def _write(
    cache,
    projected,
    slots,
    rows,
    length,
    sources,
    capacity,
    STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    place, k = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row, slot = place // length, tl.load(slots + place)
    if rows is not None:
        row = tl.load(rows + row)
    inside = k < tl.where((slot >= 0) & (slot < capacity) & (row >= 0) & (row < sources), SIZE, 0)
    tl.store(
        cache + (row * capacity + slot) * SIZE + k,
        tl.load(projected + place * STRIDE + (STRIDE - SIZE) + k, inside),
        inside,
    )


def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    _write[(slots.numel(), triton.cdiv(cache.shape[2], 1024))](
        cache, dense(projected), dense(slots, torch.long), rows if rows is None else dense(rows, torch.long),
        slots.shape[1], *cache.shape[:2], projected.shape[2], cache.shape[2], 1024,
    )  # fmt: skip
