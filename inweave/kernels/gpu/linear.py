"""A decode step's product as one launch. More rows go to cuBLAS, which then wins."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from inweave.errors import InweaveError
from inweave.kernels.int8 import Int8Weight
from inweave.kernels.linear import ACTIVATIONS, Norm, check_linear
from inweave.kernels.replay import dense

_FUSED_ROWS = 4
_CHANNELS, _BLOCK = 4, 1024  # four channels a program keep every multiprocessor reading at GPT-2's widths


@triton.jit
def _moments(x, shift, eps, K: tl.constexpr, BLOCK: tl.constexpr):
    """A row's mean and inverse standard deviation. With no shift, the mean is taken as zero."""
    mean, sums = 0.0, tl.zeros([BLOCK], tl.float32)
    if shift is not None:
        for start in range(0, K, BLOCK):
            k = start + tl.arange(0, BLOCK)
            sums += tl.load(x + k, k < K, 0).to(tl.float32)
        mean, sums = tl.sum(sums, 0) / K, tl.zeros([BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        centered = tl.where(k < K, tl.load(x + k, k < K, 0).to(tl.float32) - mean, 0)
        sums += centered * centered
    return mean, tl.rsqrt(tl.sum(sums, 0) / K + eps)


@triton.jit
def _normalized(x, gain, shift, mean, scale, k, K: tl.constexpr):
    values = (tl.load(x + k, k < K, 0).to(tl.float32) - mean) * scale
    values *= tl.load(gain + k, k < K, 0).to(tl.float32)
    if shift is not None:
        values += tl.load(shift + k, k < K, 0).to(tl.float32)
    return values


@triton.jit
def _activated(y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        y = tl.where(y < 0, 0.0, y)
    elif ACTIVATION == "gelu_tanh":
        y *= tl.sigmoid(tl.maximum(y * (1.5957691216 + 0.0713548163 * y * y), -80.0))
    elif ACTIVATION == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.70710678)
    elif ACTIVATION == "silu":
        y *= tl.sigmoid(tl.maximum(y, -80.0))
    return y


@triton.jit
def _layer_norm(x, gain, shift, out, eps, K: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * K
    mean, scale = _moments(x + row, shift, eps, K, BLOCK)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        tl.store(out + row + k, _normalized(x + row, gain, shift, mean, scale, k, K), k < K)


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    out, width = x.new_empty(x.shape), x.shape[-1]
    shift = None if norm.bias is None else dense(norm.bias)
    _layer_norm[(x.numel() // width,)](dense(x), dense(norm.weight), shift, out, norm.eps, width, _BLOCK)
    return out


@triton.jit(do_not_specialize=["rows", "outputs"])
def _linear(
    x, weight, bias, gain, shift, residual, out, eps, rows, outputs,
    K: tl.constexpr, ACTIVATION: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    # Rows vary fastest, so that they meet the same weights in the cache.
    row, n = (tl.program_id(0) % rows, (tl.program_id(0) // rows).to(tl.int64) * CHANNELS + tl.arange(0, CHANNELS))
    x += row * K
    if gain is not None:
        mean, scale = _moments(x, shift, eps, K, BLOCK)
    sums = tl.zeros([CHANNELS, BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        block = tl.load(weight + n[:, None] * K + k[None, :], (n[:, None] < outputs) & (k[None, :] < K), 0)
        if gain is not None:  # noqa: SIM108
            values = _normalized(x, gain, shift, mean, scale, k, K)
        else:
            values = tl.load(x + k, k < K, 0).to(tl.float32)
        sums += block.to(tl.float32) * values[None, :]
    y = tl.sum(sums, 1)
    if bias is not None:
        y += tl.load(bias + n, n < outputs, 0).to(tl.float32)
    y = _activated(y, ACTIVATION)
    if residual is not None:
        y += tl.load(residual + row * outputs + n, n < outputs, 0).to(tl.float32)
    tl.store(out + row * outputs + n, y, n < outputs)


def linear(
    x: Tensor,
    weight: Tensor | Int8Weight,
    bias: Tensor | None = None,
    norm: Norm | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    if isinstance(weight, Int8Weight):
        raise InweaveError("int8 weights run on the cpu back end only")
    check_linear(x, weight, residual)
    (outputs, inputs), rows = weight.shape, x.shape[:-1].numel()
    if not 0 < rows <= _FUSED_ROWS:
        y = ACTIVATIONS[activation](F.linear(x if norm is None else layer_norm(x, norm), weight, bias))
        return y if residual is None else y.add_(residual)
    out = x.new_empty(*x.shape[:-1], outputs)
    gain, shift, eps = norm or (None, None, 0.0)
    tensors = [t if t is None else dense(t) for t in (x, weight, bias, gain, shift, residual)]
    grid = (rows * triton.cdiv(outputs, _CHANNELS),)
    _linear[grid](*tensors, out, eps, rows, outputs, inputs, activation or "", _CHANNELS, _BLOCK)
    return out


@triton.jit
def _gate(x, out, K: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr):
    row, k = tl.program_id(0).to(tl.int64) * K, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gates = _activated(tl.load(x + 2 * row + k, k < K, 0).to(tl.float32), ACTIVATION)
    tl.store(out + row + k, gates * tl.load(x + 2 * row + K + k, k < K, 0).to(tl.float32), k < K)


def gate(x: Tensor, activation: str) -> Tensor:
    out, width = x.new_empty(*x.shape[:-1], x.shape[-1] // 2), x.shape[-1] // 2
    _gate[(out.numel() // width, triton.cdiv(width, _BLOCK))](dense(x), out, width, activation, _BLOCK)
    return out


@triton.jit(do_not_specialize=["size", "length"])
def _embed(tokens, table, positions, position_table, out, scale, size, length, K: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64)
    token, place = tl.load(tokens + i), tl.load(positions + i)
    end = tl.where((token >= 0) & (token < size) & (place >= 0) & (place < length), K, 0)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        y = tl.load(table + token * K + k, k < end, 0).to(tl.float32) * scale
        if position_table is not None:
            y += tl.load(position_table + place * K + k, k < end, 0).to(tl.float32)
        tl.store(out + i * K + k, tl.where(k < end, y, float("nan")), k < K)


def embed(tokens: Tensor, table: Tensor, positions: Tensor, position_table: Tensor | None, scale: float) -> Tensor:
    out = table.new_empty(*tokens.shape, table.shape[1])
    ids, places = dense(tokens, torch.long), dense(positions.expand_as(tokens), torch.long)
    added, length = (None, 2**31 - 1) if position_table is None else (dense(position_table), len(position_table))
    sizes = len(table), length, table.shape[1]
    _embed[(tokens.numel(),)](ids, dense(table), places, added, out, float(scale), *sizes, _BLOCK)
    return out
