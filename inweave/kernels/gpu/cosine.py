"""The cosine maximum on tensor cores: a tile of the vocabulary against 16 tokens at a time."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inweave.kernels.cosine import Directions, check_logits
from inweave.kernels.replay import dense

_PARTS = 64  # programs that share one row's log-sum-exp
_TILE = 64


@triton.jit(do_not_specialize=["size"])
def _partial_sums(logits, partial, size, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    """The maximum of every PARTS-th block of a row, and the sum of exponentials below it."""
    row, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    top, mass = -1e30, 0.0
    for start in range(part * BLOCK, size, PARTS * BLOCK):
        v = start + tl.arange(0, BLOCK)
        x = tl.where(v < size, tl.load(logits + row * size + v, v < size).to(tl.float32), float("-inf"))
        higher = tl.maximum(top, tl.max(x, 0))
        mass, top = mass * tl.exp(top - higher) + tl.sum(tl.exp(x - higher), 0), higher
    tl.store(partial + row * 2 * PARTS + part, top)
    tl.store(partial + row * 2 * PARTS + PARTS + part, mass)


@triton.jit(do_not_specialize=["batch", "length", "size"])
def _shift(
    right, table, inverse_norms, logits, partial, out, strength, batch, length, size,
    K: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    # Rows vary fastest, so that they meet the same tile in the cache.
    row = (tl.program_id(0) % batch).to(tl.int64)
    v = (tl.program_id(0) // batch).to(tl.int64) * TILE + tl.arange(0, TILE)
    best = tl.zeros([TILE], tl.float32)
    for first in range(0, length, 16):
        t = first + tl.arange(0, 16)
        token = tl.load(right + row * length + t, t < length, -1)
        real = (token >= 0) & (token < size)
        products = tl.zeros([TILE, 16], tl.float32)
        for start in range(0, K, BLOCK):
            k = start + tl.arange(0, BLOCK)
            a = tl.load(table + v[:, None] * K + k[None, :], (v[:, None] < size) & (k[None, :] < K), 0)
            b = tl.load(table + token[None, :] * K + k[:, None], real[None, :] & (k[:, None] < K), 0)
            if table.dtype.element_ty == tl.float16:
                products = tl.dot(a, b, products)
            elif table.dtype.element_ty == tl.bfloat16:  # TF32 holds these exactly
                products = tl.dot(a.to(tl.float32), b.to(tl.float32), products, input_precision="tf32")
            else:
                products = tl.dot(a, b, products, input_precision="tf32x3")
        best = tl.maximum(best, tl.max(products * tl.load(inverse_norms + token, real, 0)[None, :], 1))
    y = strength * best * tl.load(inverse_norms + v, v < size, 0)
    if logits is not None:
        tops = tl.load(partial + row * 2 * PARTS + tl.arange(0, PARTS))
        masses, top = tl.load(partial + row * 2 * PARTS + PARTS + tl.arange(0, PARTS)), tl.max(tops, 0)
        y += (
            tl.load(logits + row * size + v, v < size).to(tl.float32)
            - top
            - tl.log(tl.sum(masses * tl.exp(tops - top), 0))
        )
    tl.store(out + row * size + v, y, v < size)


def _run(
    logits: Tensor | None, partial: Tensor | None, right: Tensor, directions: Directions, strength: float
) -> Tensor:
    (size, width), out = (directions.table.shape, directions.inverse_norms.new_empty(len(right), len(directions.table)))
    _shift[(len(right) * triton.cdiv(size, _TILE),)](
        dense(right, torch.long), dense(directions.table), directions.inverse_norms, logits, partial, out,
        float(strength), *right.shape, size, width, _TILE, 64, _PARTS,
    )  # fmt: skip
    return out


def r2t_shift(right: Tensor, directions: Directions) -> Tensor:
    return _run(None, None, right, directions, 1.0)


def r2t_scores(logits: Tensor, right: Tensor, directions: Directions, strength: float) -> Tensor:
    check_logits(logits, right, directions)
    logits, partial = dense(logits), directions.inverse_norms.new_empty(len(logits), 2, _PARTS)
    _partial_sums[(len(logits), _PARTS)](logits, partial, logits.shape[1], _PARTS, 1024)
    return _run(logits, partial, right, directions, strength)
