"""The oracle with one prefix maximum for each row of its table, and the edits as prefix sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels.edits import check_labels, check_pair
from inweave.kernels.replay import dense

_WIDTHS = {32: 1, 64: 1, 256: 4, 4096: 16}  # of a table row, and the warps that hold it


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b)


@triton.jit(do_not_specialize=["n", "m", "pad"])
def _oracle(state, target, table, delete, insert, n, m, pad, WIDTH: tl.constexpr):
    row, j = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    state, delete, insert, table = (state + row * n, delete + row * n, insert + row * (n - 1), table + row * n * m)
    wanted = tl.load(target + row * m + j, j < m, pad)
    common = tl.zeros([WIDTH], tl.int32)  # with the state so far, of the target up to and including j
    for i in range(n):
        token = tl.load(state + i)
        tl.store(table + i * m + j, common.to(tl.int16), j < m)
        tl.store(insert + i, 0, i < n - 1)
        diagonal = tl.where(j > 0, tl.gather(common, tl.maximum(j - 1, 0), 0), 0)
        common = tl.associative_scan(tl.where((wanted == token) & (token != pad), diagonal + 1, common), 0, _larger)
    tl.debug_barrier()

    total = tl.max(common, 0)
    left, later = total, total
    for back in range(n):
        i = n - 1 - back
        above = tl.load(table + i * m + j, j < m, 0).to(tl.int32)
        column = tl.sum(((common < left) & (j < m)).to(tl.int32), 0)  # where inserting has to stop
        keep = tl.sum(((above < left) & (j < m)).to(tl.int32), 0) > column
        tl.store(delete + i, (keep == 0) & (tl.load(state + i) != pad))
        tl.store(insert + left - 1, (later - column - 1).to(tl.int64), keep & (left < total))
        later, left, common = tl.where(keep, column, later), left - keep.to(tl.int32), above


def edit_oracle(state: Tensor, target: Tensor, pad: int = 1) -> tuple[Tensor, Tensor]:
    check_pair(state, target)
    (batch, n), m = state.shape, target.shape[1]
    table = state.new_empty(batch, n, m, dtype=torch.int16)
    delete, insert = (
        state.new_empty(batch, n, dtype=torch.bool),
        state.new_empty(batch, max(n - 1, 0), dtype=torch.long),
    )
    width = min(width for width in _WIDTHS if width >= m)
    pair = dense(state, torch.long), dense(target, torch.long)
    _oracle[(batch,)](*pair, table, delete, insert, n, m, pad, width, num_warps=_WIDTHS[width])
    return delete, insert


@triton.jit(do_not_specialize=["n", "pad"])
def _delete(tokens, delete, out, n, pad, BLOCK: tl.constexpr):
    row, kept = tl.program_id(0).to(tl.int64) * n, 0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        keep = tl.load(delete + row + i, i < n, 1) == 0
        tl.store(out + row + kept + tl.cumsum(keep.to(tl.int32), 0) - 1, tl.load(tokens + row + i, keep), keep)
        kept += tl.sum(keep.to(tl.int32), 0)
    for start in range(kept, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(out + row + i, pad, i < n)


def delete_tokens(tokens: Tensor, delete: Tensor, pad: int = 1) -> Tensor:
    check_labels(tokens, delete, tokens.shape[1])
    out = tokens.new_empty(tokens.shape, dtype=torch.long)
    _delete[(len(out),)](dense(tokens, torch.long), dense(delete, torch.bool), out, out.shape[1], pad, 64, num_warps=1)
    return out


@triton.jit(do_not_specialize=["n", "width", "placeholder", "pad"])
def _insert(tokens, counts, out, n, width, placeholder, pad, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    tokens, counts, out = tokens + row * n, counts + row * (n - 1), out + row * width
    for start in range(0, width, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(out + i, placeholder, i < width)
    tl.debug_barrier()
    total = 0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        token = tl.load(tokens + i, i < n, pad)
        real = token != pad
        before = tl.minimum(tl.maximum(tl.load(counts + i - 1, real & (i > 0), 0), 0), width).to(tl.int32)
        steps = tl.where(real, before + 1, 0)
        place = total + tl.cumsum(steps, 0) - 1
        tl.store(out + place, token, real & (place < width))
        total = tl.minimum(total + tl.sum(steps, 0), width)
    for start in range(total, width, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(out + i, pad, i < width)


def insert_placeholders(tokens: Tensor, counts: Tensor, width: int, placeholder: int = 3, pad: int = 1) -> Tensor:
    check_labels(tokens, counts, tokens.shape[1] - 1)
    out = tokens.new_empty(len(tokens), width, dtype=torch.long)
    pair = dense(tokens, torch.long), dense(counts, torch.long)
    _insert[(len(out),)](*pair, out, tokens.shape[1], width, placeholder, pad, 64, num_warps=1)
    return out
