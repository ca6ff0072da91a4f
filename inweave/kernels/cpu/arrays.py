"""Tensors as the contiguous arrays that Numba takes. They share memory unless a copy is needed."""

import numpy as np
import torch
from torch import Tensor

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


def indices(tensor: Tensor | None) -> np.ndarray:
    return _NO_INDICES if tensor is None else dense(tensor, torch.long).numpy()
