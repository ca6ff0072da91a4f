"""Norm, product, bias, activation and residual in one call, with the output channels split among threads."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.panel import matrix, multiply, prepare
from inweave.kernels.cpu.scalar import exp, f32, kernel, parallel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import larger
from inweave.kernels.int8 import PANEL, Int8Weight
from inweave.kernels.linear import ACTIVATIONS, Norm, check_linear
from inweave.kernels.replay import fresh, launch

_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
_RELU, _GELU, _GELU_TANH, _SILU = _CODES["relu"], _CODES["gelu"], _CODES["gelu_tanh"], _CODES["silu"]
_BLOCK = 64  # rows multiplied with a panel while it is in the cache
_WORTH_A_THREAD = 1 << 19  # multiplications, counting a lone row as four for the time its weights take to arrive


@kernel
def _normalize(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, out: np.ndarray) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        mean = variance = f32(0)
        for i in range(len(bias)):
            mean += x[row, i]
        mean /= f32(width)
        for i in range(width):
            variance += (x[row, i] - mean) * (x[row, i] - mean)
        scale = f32(1 / math.sqrt(variance / width + eps))
        for i in range(width):
            out[row, i] = (x[row, i] - mean) * scale * weight[i]
        for i in range(len(bias)):
            out[row, i] += bias[i]


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    out, width = fresh(*x.shape), x.shape[-1]
    launch(_normalize, floats(x, -1, width), floats(norm.weight), floats(norm.bias), norm.eps, floats(out, -1, width))
    return out


@kernel
def _activate(y: np.ndarray, activation: int) -> None:
    if activation == _RELU:
        for i in range(len(y)):
            y[i] = f32(0) if y[i] < 0 else y[i]
    elif activation == _GELU_TANH:
        for i in range(len(y)):
            inner = y[i] * (f32(1.5957691216) + f32(0.0713548163) * y[i] * y[i])
            y[i] /= f32(1) + exp(-larger(inner, f32(-80)))
    elif activation == _SILU:
        for i in range(len(y)):
            y[i] /= f32(1) + exp(-larger(y[i], f32(-80)))
    elif activation == _GELU:
        for i in range(len(y)):
            y[i] *= 0.5 + 0.5 * math.erf(y[i] * 0.5**0.5)


@kernel
def _linear(
    part: int, parts: int, x: np.ndarray, weight: np.ndarray, scales: np.ndarray, bias: np.ndarray,
    gain: np.ndarray, shift: np.ndarray, eps: float, activation: int, residual: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    outputs = out.shape[1]
    products = np.empty((min(len(x), _BLOCK) + 3, PANEL), np.float32)
    normalized = np.empty((min(len(x), _BLOCK) if len(gain) else 0, x.shape[1]), np.float32)
    for first in range(0, len(x), _BLOCK):
        block = x[first : first + _BLOCK]
        if len(gain):
            _normalize(block, gain, shift, eps, normalized)
            block = normalized[: len(block)]
        prepared = prepare(block, weight)
        used = products[: len(block)].reshape(-1)
        for panel in share((outputs + PANEL - 1) // PANEL, part, parts):
            multiply(prepared, weight, scales, panel, products)
            left, size = np.uint64(panel * PANEL), np.uint64(min(PANEL, outputs - panel * PANEL))
            if len(bias):
                for row in range(len(block)):
                    for i in range(size):
                        products[row, i] += bias[left + i]
            _activate(used, activation)
            for row in range(len(block)):
                at = np.uint64(first + row)
                if len(residual):
                    for i in range(size):
                        out[at, left + i] = products[row, i] + residual[at, left + i]
                else:
                    for i in range(size):
                        out[at, left + i] = products[row, i]


@parallel
def _linear_all(
    parts: int, x: Any, weight: Any, scales: Any, bias: Any, gain: Any, shift: Any, eps: float, activation: int,
    residual: Any, out: Any,
) -> None:  # fmt: skip
    for part in prange(parts):
        _linear(np.int64(part), parts, x, weight, scales, bias, gain, shift, eps, activation, residual, out)


def linear(
    x: Tensor,
    weight: Tensor | Int8Weight,
    bias: Tensor | None = None,
    norm: Norm | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    outputs, inputs = weight.shape
    check_linear(x, weight, residual)
    rows, out = floats(x, -1, inputs), fresh(*x.shape[:-1], outputs)
    gain, shift, eps = norm or (None, None, 0.0)
    pieces = min(max(len(rows), 4) * inputs * outputs // _WORTH_A_THREAD, outputs // PANEL)
    spread(
        _linear, _linear_all, pieces, rows, *matrix(weight), floats(bias), floats(gain), floats(shift), eps,
        _CODES[activation], floats(residual, -1, outputs), floats(out, -1, outputs),
    )  # fmt: skip
    return out


@kernel
def _gate(x: np.ndarray, activation: int, out: np.ndarray) -> None:
    for row in range(len(x)):
        y, gates, values = out[row], x[row], x[row, out.shape[1] :]
        for i in range(len(y)):
            y[i] = gates[i]
        _activate(y, activation)
        for i in range(len(y)):
            y[i] *= values[i]


def gate(x: Tensor, activation: str) -> Tensor:
    out = fresh(*x.shape[:-1], x.shape[-1] // 2)
    launch(_gate, floats(x, -1, x.shape[-1]), _CODES[activation], floats(out, -1, out.shape[-1]))
    return out


@kernel
def _embed(
    tokens: np.ndarray, table: np.ndarray, positions: np.ndarray, position_table: np.ndarray, scale: float,
    out: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(tokens)):
        if not (0 <= tokens[i] < len(table) and (0 <= positions[i] < len(position_table) or not len(position_table))):
            raise IndexError("a token or position is outside its table")
        row = table[tokens[i]]
        for k in range(len(row)):
            out[i, k] = row[k] * f32(scale)
        if len(position_table):
            place = position_table[positions[i]]
            for k in range(len(row)):
                out[i, k] += place[k]


def embed(tokens: Tensor, table: Tensor, positions: Tensor, position_table: Tensor | None, scale: float) -> Tensor:
    out, width = torch.empty(*tokens.shape, table.shape[1]), table.shape[1]
    ids, places = (indices(index).reshape(-1) for index in (tokens, positions.expand_as(tokens)))
    launch(_embed, ids, floats(table), places, floats(position_table, -1, width), scale, floats(out, -1, width))
    return out
