"""Attention over a prefix of the keys, rotary positions, and the key-value cache.

A query tensor holds the queries in its first `width` columns. A context tensor holds keys, then
values, in its last columns. So a fused query-key-value projection, a cache and an encoder's
projected output all serve without a copy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from inweave.kernels.backend import operation

_GATHERED = 16  # rows whose paths the reference copies out at once


@operation(differentiable=True)
def attention(
    query: Tensor, context: Tensor, visible: Tensor, heads: int, width: int, rows: Tensor | None = None,
    paths: Tensor | None = None, group: int = 1, bias: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Scaled dot-product attention: [batch, queries, width].

    Query i of row b sees the first visible[b, i] >= 1 keys of context[b]; `visible` is int64
    [batch, queries], or [batch, 1] for all alike. That one rule gives padding, causal and
    block-causal masks. Keys past every query's prefix must be finite but are otherwise ignored.

    With `rows`, row b reads context[rows[b]], so that hypotheses share or skip contexts uncopied.
    With `paths` too, its key j is context[0, paths[rows[b], j]], so that they share prefixes.
    Each `group` of heads has one key and value. `bias` [heads, 2 * reach + 1] is added to the scores
    by a key's distance from the query, clamped to the reach. A query with its own `visible` is at
    its last visible key; otherwise query i is at i.
    """
    plain = attention.__wrapped__  # type: ignore[attr-defined]
    if rows is not None and query.shape[1] == 1 and len(rows.unique_consecutive()) < len(rows):
        # Neighboring rows that read one context become its queries, so that it is copied once.
        rows, counts = rows.unique_consecutive(return_counts=True)
        query, visible = (pad_sequence(x[:, 0].split(counts.tolist()), True, 1) for x in (query, visible))
        real = torch.arange(query.shape[1], device=query.device) < counts[:, None]
        return plain(query, context, visible, heads, width, rows, paths, group, bias)[real][:, None]
    if paths is not None and rows is not None:
        parts = zip(query.split(_GATHERED), visible.split(_GATHERED), rows.split(_GATHERED), strict=True)
        return torch.cat(
            [plain(q, context[0, paths[r, : v.max()]], v, heads, width, None, None, group, bias) for q, v, r in parts]
        )
    if rows is not None:
        context = context[rows] if context.requires_grad else context[rows, : visible.max()]
    q = query[..., :width].unflatten(-1, (heads, -1)).transpose(1, 2)
    context = context.to(query.dtype)
    keys = context[..., -2 * width // group :].unflatten(-1, (2, heads // group, -1)).permute(2, 0, 3, 1, 4)
    k, v = keys if group == 1 else keys.repeat_interleave(group, 2)
    places = torch.arange(context.shape[1], device=query.device)
    mask = places < visible[:, None, :, None]
    if bias is not None:
        reach, own = bias.shape[1] // 2, visible.shape[1] == query.shape[1]
        at = visible - 1 if own else torch.arange(query.shape[1], device=query.device)[None]
        added = bias[:, (places - at[..., None]).clamp(-reach, reach) + reach].transpose(0, 1)
        mask = torch.where(mask, added, -torch.inf)
    elif q.requires_grad and not q.is_cuda:  # on sentences, the fused CPU backward is several times slower
        scores = q @ k.mT * q.shape[-1] ** -0.5 + torch.where(mask, 0.0, -torch.inf).to(q.dtype)
        return (scores.softmax(3) @ v).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


@operation(differentiable=True)
def rotate(projected: Tensor, visible: Tensor, turns: Tensor, heads: int) -> Tensor:
    """Turn the first `heads` heads of projected[b, i] by the angles of position visible[b, i] - 1.

    `turns` [positions, head size] has the cosines, then the sines. The kernels overwrite `projected`.
    """
    columns = heads * turns.shape[1]
    cos, sin = turns[visible - 1][:, :, None].chunk(2, -1)
    a, b = projected[..., :columns].unflatten(-1, (heads, -1)).chunk(2, -1)
    return torch.cat([torch.cat([a * cos - b * sin, b * cos + a * sin], -1).flatten(2), projected[..., columns:]], -1)


@operation(differentiable=True)
def cache_write(cache: Tensor, projected: Tensor, slots: Tensor, rows: Tensor | None = None) -> None:
    """Store the keys and values of projected[b, i] at cache[rows[b], slots[b, i]].

    `cache` is a contiguous [batch, capacity, keys and values]. The last columns of both line up. The places
    are inside it, and distinct unless what they get is the same.
    """
    rows = torch.arange(len(slots), device=cache.device) if rows is None else rows
    size = min(cache.shape[2], projected.shape[2])
    cache[rows[:, None], slots, -size:] = projected[..., -size:].to(cache.dtype)
