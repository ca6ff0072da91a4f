"""Products with few rows, each as one launch. More rows go to cuBLAS."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from inweave.errors import InweaveError
from inweave.kernels.gpu.launch import launch, prefetch, wait
from inweave.kernels.int8 import Int8Weight
from inweave.kernels.linear import ACTIVATIONS, Norm, check_linear
from inweave.kernels.replay import dense

_VECTOR_ROWS, _TILE_ROWS = 2, 64
_WEIGHTS = 1 << 14  # that one program of a vector's product holds
_BLOCK = 1024


@triton.jit
def _normalized(values, gain, shift, eps, k, K: tl.constexpr):
    """With no shift, the mean is taken as zero."""
    gains = tl.load(gain + k, k < K, 0).to(tl.float32)
    if shift is not None:
        shifts = tl.load(shift + k, k < K, 0).to(tl.float32)
        values = tl.where(k < K, values - tl.sum(values, 0) / K, 0)
    values *= tl.rsqrt(tl.sum(values * values, 0) / K + eps) * gains
    if shift is not None:
        values += shifts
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
def _layer_norm(x, gain, shift, out, eps, K: tl.constexpr, LANES: tl.constexpr, EARLY: tl.constexpr):
    wait(EARLY)
    row, k = tl.program_id(0).to(tl.int64) * K, tl.arange(0, LANES)
    tl.store(out + row + k, _normalized(tl.load(x + row + k, k < K, 0).to(tl.float32), gain, shift, eps, k, K), k < K)


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    out, width = x.new_empty(x.shape), x.shape[-1]
    shift, lanes = None if norm.bias is None else dense(norm.bias), triton.next_power_of_2(width)
    arguments = dense(x), dense(norm.weight), shift, out, norm.eps, width, lanes
    launch(_layer_norm, (x.numel() // width,), *arguments, num_warps=min(max(lanes // 512, 1), 16))
    return out


@triton.jit(do_not_specialize=["rows", "outputs"])
def _vector(
    x, weight, bias, residual, out, gain, shift, eps, rows, outputs,
    K: tl.constexpr, ACTIVATION: tl.constexpr, ALIGNED: tl.constexpr, CHANNELS: tl.constexpr, LANES: tl.constexpr,
    EARLY: tl.constexpr,
):  # fmt: skip
    # Rows vary fastest, so that they meet the same weights in the cache.
    row, first = tl.program_id(0) % rows, (tl.program_id(0) // rows).to(tl.int64) * CHANNELS
    if EARLY and ALIGNED:
        prefetch(weight + first * K, tl.minimum(outputs - first, CHANNELS) * K)
    wait(EARLY)
    n, k = tl.minimum(first + tl.arange(0, CHANNELS), outputs - 1), tl.arange(0, LANES)
    values = tl.load(x + row * K + k, k < K, 0).to(tl.float32)
    block = tl.load(weight + n[:, None] * K + k[None, :], k[None, :] < K, 0, eviction_policy="evict_first")
    y = 0.0 if bias is None else tl.load(bias + n).to(tl.float32)
    before = 0.0 if residual is None else tl.load(residual + row * outputs + n).to(tl.float32)
    if gain is not None:
        values = _normalized(values, gain, shift, eps, k, K)
    y += tl.sum(block.to(tl.float32) * values[None, :], 1)
    tl.store(out + row * outputs + n, before + _activated(y, ACTIVATION), first + tl.arange(0, CHANNELS) < outputs)


@triton.jit(do_not_specialize=["rows", "outputs"])
def _tile(
    x, weight, bias, residual, out, rows, outputs,
    K: tl.constexpr, ACTIVATION: tl.constexpr, ALIGNED: tl.constexpr, WARPS: tl.constexpr, BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
):  # fmt: skip
    """Sixteen rows by sixteen channels on tensor cores. So small a tile fills the GPU; its warps split the inputs."""
    tiles = tl.cdiv(rows, 16)
    top, first = tl.program_id(0) % tiles * 16, (tl.program_id(0) // tiles).to(tl.int64) * 16
    if EARLY and ALIGNED:  # noqa: SIM102
        if top == 0:
            prefetch(weight + first * K, tl.minimum(outputs - first, 16) * K)
    wait(EARLY)
    m, n = top + tl.arange(0, 16), first + tl.arange(0, 16)
    places, inside = m[:, None] * outputs + n[None, :], (m[:, None] < rows) & (n[None, :] < outputs)
    y = 0.0 if bias is None else tl.load(bias + n, n < outputs, 0).to(tl.float32)[None, :]
    before = 0.0 if residual is None else tl.load(residual + places, inside, 0).to(tl.float32)
    sums, channels = tl.zeros([WARPS, 16, 16], tl.float32), weight + tl.minimum(n, outputs - 1)[None, None, :] * K
    for start in range(0, K, WARPS * BLOCK):
        k = start + tl.arange(0, WARPS)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
        a = tl.load(x + m[None, :, None] * K + k[:, None, :], (m[None, :, None] < rows) & (k[:, None, :] < K), 0)
        sums = tl.dot(a, tl.load(channels + k[:, :, None], k[:, :, None] < K, 0), sums)
    tl.store(out + places, before + _activated(y + tl.sum(sums, 0), ACTIVATION), inside)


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
    vector = 0 < rows <= _VECTOR_ROWS and inputs <= _WEIGHTS
    if norm is not None and not vector:
        x = layer_norm(x, norm)
    if not (vector or (0 < rows <= _TILE_ROWS and x.dtype == weight.dtype == torch.float16)):
        y = ACTIVATIONS[activation](F.linear(x, weight, bias))
        return y if residual is None else y.add_(residual)
    out, (gain, shift, eps) = x.new_empty(*x.shape[:-1], outputs), norm or (None, None, 0.0)
    tensors: Any = [t if t is None else dense(t) for t in (x, weight, bias, residual, out, gain, shift)]
    settings = rows, outputs, inputs, activation or "", tensors[1].data_ptr() % 16 == inputs % 8 == 0
    if vector:
        lanes = triton.next_power_of_2(inputs)
        channels = min(_WEIGHTS // lanes, 8)
        warps = min(max(channels * lanes // 2048, 4), 8)
        grid = (rows * triton.cdiv(outputs, channels),)
        launch(_vector, grid, *tensors, eps, *settings, channels, lanes, num_warps=warps)
    else:
        grid = (triton.cdiv(rows, 16) * triton.cdiv(outputs, 16),)
        launch(_tile, grid, *tensors[:5], *settings, 4, 64, num_warps=4, num_stages=4)
    return out


@triton.jit
def _gate(x, out, K: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr):
    wait(EARLY)
    row, k = tl.program_id(0).to(tl.int64) * K, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gates = _activated(tl.load(x + 2 * row + k, k < K, 0).to(tl.float32), ACTIVATION)
    tl.store(out + row + k, gates * tl.load(x + 2 * row + K + k, k < K, 0).to(tl.float32), k < K)


def gate(x: Tensor, activation: str) -> Tensor:
    out, width = x.new_empty(*x.shape[:-1], x.shape[-1] // 2), x.shape[-1] // 2
    launch(_gate, (out.numel() // width, triton.cdiv(width, _BLOCK)), dense(x), out, width, activation, _BLOCK)
    return out


@triton.jit(do_not_specialize=["tokens", "positions", "size", "length"])
def _embed(
    tokens, table, positions, position_table, out, scale, size, length,
    K: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    wait(EARLY)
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
    launch(_embed, (tokens.numel(),), ids, dense(table), places, added, out, float(scale), *sizes, _BLOCK)
    return out
