"""A few entries of a softmax over the vocabulary, and their gradient, a block of rows at a time.

The logits are the largest tensor of a training step. In blocks they stay in the CPU's cache, and
computing them again for the backward pass is cheaper than storing them.
"""

from typing import Any

import torch
from torch import Tensor


def _block(hidden: Tensor) -> int:
    return 8192 if hidden.is_cuda else 256


class _Picked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, picks: Tensor) -> Tensor:
        context.save_for_backward(hidden, weight, picks)
        blocks = zip(hidden.split(_block(hidden)), picks.split(_block(hidden)), strict=True)
        return torch.cat([(x @ weight.T).log_softmax(1).gather(1, wanted) for x, wanted in blocks]).float()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        hidden, weight, picks = context.saved_tensors
        for_hidden, for_weight = [], torch.zeros_like(weight, dtype=torch.float32)
        for x, wanted, g in zip(*(tensor.split(_block(hidden)) for tensor in (hidden, picks, gradient)), strict=True):
            for_logits = (x @ weight.T).softmax(1).float().mul_(-g.sum(1, keepdim=True))
            for_logits = for_logits.scatter_add_(1, wanted, g).to(x.dtype)
            for_hidden.append(for_logits @ weight)
            for_weight += for_logits.T @ x
        return torch.cat(for_hidden), for_weight, None


def picked_log_softmax(hidden: Tensor, weight: Tensor, picks: Tensor) -> Tensor:
    """log_softmax(hidden @ weight.T).gather(1, picks) in float32, for hidden [n, width] and picks [n, k]."""
    kind = hidden.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else hidden.dtype
    with torch.autocast(kind, enabled=False):
        return _Picked.apply(hidden.to(dtype), weight.to(dtype), picks)
