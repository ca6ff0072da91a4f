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
def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None
) -> Tensor:
    """Scaled dot-product attention: [batch, queries, width].

    Query i of row b sees the first visible[b, i] >= 1 keys of context[b]; `visible` is int64
    [batch, queries], or [batch, 1] for all alike. That one rule gives padding, causal and
    block-causal masks. Keys past every query's prefix must be finite but are otherwise ignored.
    With `rows`, row b reads context[rows[b]], so that hypotheses share or skip contexts uncopied.
    """
    context = context if rows is None else context[rows]
    q = query[..., :width].unflatten(-1, (heads, -1)).transpose(1, 2)
    k, v = context[..., -2 * width :].unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4)
    mask = torch.arange(context.shape[1], device=query.device) < visible[:, None, :, None]
    if q.requires_grad and not q.is_cuda:  # on sentences, the fused CPU backward is several times slower
        scores = q @ k.mT * q.shape[-1] ** -0.5 + torch.where(mask, 0.0, -torch.inf).to(q.dtype)
        return (scores.softmax(3) @ v).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


@operation(differentiable=True)
def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    """Store the keys and values of projected[b, i] at cache[rows[b], slots[b, i]].

    `cache` is a contiguous [batch, capacity, 2 * width]. The places are distinct and inside it.
    """
    rows = torch.arange(len(slots), device=cache.device) if rows is None else rows
    cache[rows[:, None], slots] = projected[..., -cache.shape[2] :]
