"""Norm, product, bias, activation and residual in one call, with the output channels split among threads."""

import math

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.panel import NO_ROOM, matrix, multiply, quantize, room_for
from inweave.kernels.cpu.scalar import f32, inlined, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import LANES, exp, filled, larger, multiply_add, put_vector, vector_at
from inweave.kernels.int8 import PANEL, Int8Weight
from inweave.kernels.linear import ACTIVATIONS, Norm, check_linear
from inweave.kernels.replay import fresh, launch

_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
_RELU, _GELU, _GELU_TANH, _SILU = _CODES["relu"], _CODES["gelu"], _CODES["gelu_tanh"], _CODES["silu"]
_BLOCK = 64  # rows multiplied with a panel while it is in the cache
_SMALL = 1 << 19  # bytes of a matrix that stays in a core's cache
_WORTH_A_THREAD = 1 << 18  # multiplications, counting a lone row as eight for the time its weights take to arrive


@inlined
def _normalize(x: np.ndarray, gain: np.ndarray, shift: np.ndarray, eps: float, out: np.ndarray) -> None:
    mean = variance = f32(0)
    for i in range(len(shift)):
        mean += x[i]
    mean /= f32(len(x))
    for i in range(len(x)):
        variance += (x[i] - mean) * (x[i] - mean)
    scale = f32(1 / math.sqrt(variance / len(x) + eps))
    for i in range(len(x)):
        out[i] = (x[i] - mean) * scale * gain[i]
    for i in range(len(shift)):
        out[i] += shift[i]


@kernel
def _prepare(
    part: int, parts: int, x: np.ndarray, gain: np.ndarray, shift: np.ndarray, eps: float, normalized: np.ndarray,
    values: np.ndarray, factors: np.ndarray,
) -> None:  # fmt: skip
    """Normalize if there is a gain, into `normalized` unless that is empty; and quantize if there is room for it."""
    spare = np.empty(len(gain), np.float32)
    for row in share(len(x), part, parts):
        own = x[row]
        if len(gain):
            own = normalized[row] if len(normalized) else spare
            _normalize(x[row], gain, shift, eps, own)
        quantize(own, row, len(x), values, factors)


def _launch_prepare(x: np.ndarray, norm: Norm | None, normalized: np.ndarray, room: tuple[np.ndarray, ...]) -> None:
    gain, shift, eps = norm or (None, None, 0.0)
    spread(_prepare, min(x.size >> 12, len(x)), x, floats(gain), floats(shift), eps, normalized, *room)


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    out, width = fresh(*x.shape), x.shape[-1]
    _launch_prepare(floats(x, -1, width), norm, floats(out, -1, width), NO_ROOM)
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


@inlined
def _add(x: np.ndarray, start: int, added: np.ndarray, first: int, size: int, out: np.ndarray, at: int) -> None:
    """A panel's entries from these flat indices. An empty `added` stands for zeros."""
    if size == PANEL:
        for i in range(0, PANEL, LANES):
            other = vector_at(added, first + i) if len(added) else filled(0)
            put_vector(out, at + i, multiply_add(vector_at(x, start + i), filled(1), other))
    else:
        for i in range(size):
            out[at + i] = x[start + i] + (added[first + i] if len(added) else f32(0))


@kernel
def _linear(
    part: int, parts: int, x: np.ndarray, values: np.ndarray, factors: np.ndarray, weight: np.ndarray,
    scales: np.ndarray, bias: np.ndarray, activation: int, residual: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    outputs, flat = out.shape[1], out.reshape(-1)
    products, panels = np.empty((min(len(x), _BLOCK) + 3, PANEL), np.float32), (outputs + PANEL - 1) // PANEL
    # Many rows of a small matrix are split by row, which is even and keeps a row on the core that wrote it.
    by_row = len(x) >= 16 * parts and weight.nbytes <= _SMALL
    tiles = share((len(x) + 3) // 4, part * by_row, parts if by_row else 1)
    for first in range(4 * tiles.start, 4 * tiles.stop, _BLOCK):
        block = x[first : min(first + _BLOCK, 4 * tiles.stop)]
        used = products[: len(block)].reshape(-1)
        for panel in share(panels, part * (not by_row), 1 if by_row else parts):
            multiply(block, values, factors, first, weight, scales, panel, products)
            left, size = panel * PANEL, min(PANEL, outputs - panel * PANEL)
            if len(bias):
                for row in range(len(block)):
                    _add(used, row * PANEL, bias, left, size, used, row * PANEL)
            _activate(used, activation)
            for row in range(len(block)):
                at = (first + row) * outputs + left
                _add(used, row * PANEL, residual, at, size, flat, at)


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
    stored, scales = matrix(weight)
    room = room_for(len(rows), stored)
    if isinstance(weight, Int8Weight):
        _launch_prepare(rows, norm, rows[:0], room)
    elif norm is not None:
        rows = floats(layer_norm(x, norm), -1, inputs)
    pieces = min(max(len(rows), 8) * inputs * outputs // _WORTH_A_THREAD, max(outputs // PANEL, len(rows) // 16))
    spread(
        _linear, pieces, rows, *room, stored, scales, floats(bias), _CODES[activation], floats(residual, -1),
        floats(out, -1, outputs),
    )  # fmt: skip
    return out


@kernel
def _gate(part: int, parts: int, x: np.ndarray, activation: int, out: np.ndarray) -> None:
    for row in share(len(x), part, parts):
        y, gates, values = out[row], x[row], x[row, out.shape[1] :]
        for i in range(len(y)):
            y[i] = gates[i]
        _activate(y, activation)
        for i in range(len(y)):
            y[i] *= values[i]


def gate(x: Tensor, activation: str) -> Tensor:
    out = fresh(*x.shape[:-1], x.shape[-1] // 2)
    spread(_gate, x.numel() >> 13, floats(x, -1, x.shape[-1]), _CODES[activation], floats(out, -1, out.shape[-1]))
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
