"""Tensors as the contiguous arrays that Numba takes. They share memory unless a copy is needed."""

import numpy as np
import torch
from torch import Tensor

from inweave.kernels.cpu.vector import HALVES
from inweave.kernels.replay import dense

_NO_FLOATS, _NO_INDICES = np.empty(0, np.float32), np.empty(0, np.int64)


def floats(tensor: Tensor | None, *shape: int) -> np.ndarray:
    """None gives an empty array."""
    array = (
        _NO_FLOATS
        if tensor is None
        else dense(tensor.detach() if tensor.requires_grad else tensor, torch.float32).numpy()
    )
    return array.reshape(shape) if shape else array


def holds_halves(tensor: Tensor) -> bool:
    return HALVES and tensor.dtype == torch.float16


def entries(cache: Tensor) -> np.ndarray:
    """Keys and values, never copied. Numba has no halves, so those go as int16."""
    return cache.numpy().view(np.int16) if holds_halves(cache) else cache.numpy()


def indices(tensor: Tensor | None) -> np.ndarray:
    return _NO_INDICES if tensor is None else dense(tensor, torch.long).numpy()
