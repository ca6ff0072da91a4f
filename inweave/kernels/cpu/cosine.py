"""The cosine maximum as the end of a matrix product, a panel of the vocabulary at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cosine import Directions, check_logits
from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.dot import ACTIVATION
from inweave.kernels.cpu.panel import matrix, multiply, quantize
from inweave.kernels.cpu.scalar import f32, kernel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import exp, larger
from inweave.kernels.int8 import GROUP, PANEL


@kernel
def _log_sum_exp(row: np.ndarray) -> np.float32:
    top, mass = f32(-np.inf), np.float64(0)
    for v in range(len(row)):
        top = larger(top, row[v])
    for v in range(len(row)):
        mass += exp(row[v] - top) if row[v] == row[v] else row[v]
    return f32(top + math.log(mass))


@kernel
def _shift(
    part: int, parts: int, right: np.ndarray, table: np.ndarray, inverse_norms: np.ndarray, weight: np.ndarray,
    scales: np.ndarray, logits: np.ndarray, strength: float, out: np.ndarray,
) -> None:  # fmt: skip
    size, width = table.shape
    tokens, places = [np.int64(0)][:0], np.zeros(right.shape, np.int64)
    seen = np.full(size, -1, np.int32)  # a token that several sentences have is multiplied once
    for b, t in np.ndindex(right.shape):
        if right[b, t] >= 0:
            token = np.int64(min(right[b, t], size - 1))
            if seen[token] < 0:
                seen[token] = len(tokens)
                tokens.append(token)
            places[b, t] = seen[token]
    units = np.empty((len(tokens), width), np.float32)
    for i, token in enumerate(tokens):
        for k in range(width):
            units[i, k] = table[token, k] * inverse_norms[token]
    slots = (len(units) + 3) // 4, (width + GROUP - 1) // GROUP * (weight.ndim == 4), 4
    values, factors = np.empty((*slots, GROUP), ACTIVATION), np.empty(2 * slots[0] * slots[1] * 4, np.float32)
    for i in range(len(units)):
        quantize(units[i], i, len(units), values, factors)
    normalizers = np.empty(len(logits), np.float32)
    for b in range(len(logits)):
        normalizers[b] = _log_sum_exp(logits[b])

    products, best = np.zeros((len(tokens) + 3, PANEL), np.float32), np.empty(PANEL, np.float32)
    for panel in share((size + PANEL - 1) // PANEL, part, parts):
        multiply(units, values, factors, 0, weight, scales, panel, products)
        left, count = np.uint64(panel * PANEL), np.uint64(min(PANEL, size - panel * PANEL))
        for b in range(len(right)):
            best[:] = 0
            for t in range(right.shape[1]):
                if right[b, t] >= 0:
                    place = np.uint64(places[b, t])
                    for i in range(PANEL):
                        best[i] = larger(best[i], products[place, i])
            for i in range(count):
                out[b, left + i] = f32(strength) * best[i] * inverse_norms[left + i]
            if len(logits):
                for i in range(count):
                    out[b, left + i] += logits[b, left + i] - normalizers[b]


def _run(logits: Tensor | None, right: Tensor, directions: Directions, strength: float) -> Tensor:
    table, inverse_norms, packed = directions
    out = torch.empty(len(right), len(table))
    spread(
        _shift, table.numel() >> 17, indices(right), floats(table), floats(inverse_norms),
        *matrix(packed or table), floats(logits, -1, len(table)), float(strength), out.numpy(),
    )  # fmt: skip
    return out


def r2t_shift(right: Tensor, directions: Directions) -> Tensor:
    return _run(None, right, directions, 1.0)


def r2t_scores(logits: Tensor, right: Tensor, directions: Directions, strength: float) -> Tensor:
    check_logits(logits, right, directions)
    return _run(logits, right, directions, strength)
