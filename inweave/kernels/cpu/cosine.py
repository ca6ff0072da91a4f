"""The cosine maximum as the end of a matrix product, a panel of the vocabulary at a time."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from inweave.kernels.cosine import Directions, check_logits
from inweave.kernels.cpu.arrays import floats, indices
from inweave.kernels.cpu.panel import matrix, multiply, prepare
from inweave.kernels.cpu.scalar import exp, f32, kernel, parallel
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import larger
from inweave.kernels.int8 import PANEL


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
    # A token that several sentences have is multiplied once.
    tokens = np.unique(np.minimum(right.reshape(-1), size - 1))
    tokens = tokens[tokens >= 0]
    places = np.searchsorted(tokens, np.minimum(right, size - 1))
    units = np.empty((len(tokens), width), np.float32)
    for i, token in enumerate(tokens):
        for k in range(width):
            units[i, k] = table[token, k] * inverse_norms[token]
    prepared = prepare(units, weight)
    normalizers = np.empty(len(logits), np.float32)
    for b in range(len(logits)):
        normalizers[b] = _log_sum_exp(logits[b])

    products, best = np.zeros((len(tokens) + 3, PANEL), np.float32), np.empty(PANEL, np.float32)
    for panel in share((size + PANEL - 1) // PANEL, part, parts):
        multiply(prepared, weight, scales, panel, products)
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


@parallel
def _shift_all(
    parts: int, right: Any, table: Any, inverse_norms: Any, weight: Any, scales: Any, logits: Any,
    strength: float, out: Any,
) -> None:  # fmt: skip
    for part in prange(parts):
        _shift(np.int64(part), parts, right, table, inverse_norms, weight, scales, logits, strength, out)


def _run(logits: Tensor | None, right: Tensor, directions: Directions, strength: float) -> Tensor:
    table, inverse_norms, packed = directions
    out = torch.empty(len(right), len(table))
    spread(
        _shift, _shift_all, table.numel() >> 17, indices(right), floats(table), floats(inverse_norms),
        *matrix(packed or table), floats(logits, -1, len(table)), float(strength), out.numpy(),
    )  # fmt: skip
    return out


def r2t_shift(right: Tensor, directions: Directions) -> Tensor:
    return _run(None, right, directions, 1.0)


def r2t_scores(logits: Tensor, right: Tensor, directions: Directions, strength: float) -> Tensor:
    check_logits(logits, right, directions)
    return _run(logits, right, directions, strength)
