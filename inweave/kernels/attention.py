"""Attention over a prefix of the keys, and the key-value cache.

A query tensor holds the queries in its first `width` columns. A context tensor holds keys, then
values, in its last 2 * `width` columns. So a fused query-key-value projection, a cache and an
encoder's projected output all serve without a copy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.kernels.backend import operation


@operation(differentiable=True)
def attention(query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int) -> Tensor:
    """Scaled dot-product attention: [batch, queries, width].

    Query i of row b sees the first visible[b, i] >= 1 keys of context[b]; `visible` is int64
    [batch, queries], or [batch, 1] for all alike. That one rule gives padding, causal and
    block-causal masks. Keys past every query's prefix must be finite but are otherwise ignored.
    """
    q = query[..., :width].unflatten(-1, (heads, -1)).transpose(1, 2)
    k, v = context[..., -2 * width :].unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4)
    mask = torch.arange(context.shape[1], device=query.device) < visible[:, None, :, None]
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


@operation(differentiable=True)
def cache_write(cache: Tensor, projected: Tensor, slots: Tensor) -> None:
    """Store the keys and values of projected[b, i] at cache[b, slots[b, i]].

    `cache` is a contiguous [batch, capacity, 2 * width]; a row's slots are distinct and below capacity.
    """
    rows = torch.arange(len(cache), device=cache.device)[:, None]
    cache[rows, slots] = projected[..., -cache.shape[2] :]
