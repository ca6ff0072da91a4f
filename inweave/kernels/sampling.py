"""Shift, temperature and exact nucleus sampling, as one operation.

Each token runs a race with an exponential clock hashed from the row's seed and its id, and the
fastest member of the nucleus wins, which is a draw from the renormalized nucleus. The kernels
find that winner with no sort: they take the fastest token of all, and if the mass ranked before
it puts it outside the nucleus, they race again among the tokens before it. So every back end gives
the same token for the same seed, up to rounding.
"""

import torch
from torch import Tensor

from inweave.kernels.backend import operation

INVALID = -1
MIXERS = 0x1E3779B1, 0x21F0AAAD, 0x735A2D97  # odd, and below 2**31 for the sake of signed arithmetic


def clocks(seeds: Tensor, size: int) -> Tensor:
    """Exponential variates, float64 [batch, size]."""
    mask, seeds = 2**32 - 1, seeds[:, None]
    x = (torch.arange(size, device=seeds.device) * MIXERS[0] + (seeds & mask)) & mask
    x = ((x ^ (x >> 16)) * MIXERS[1] & mask) ^ (seeds >> 32 & mask)
    x = (x ^ (x >> 15)) * MIXERS[2] & mask
    x = (x ^ (x >> 15)) * MIXERS[1] & mask
    return -torch.log1p(-(((x >> 1) + 0.5) * 2.0**-31).clamp(max=1 - 2**-24).double())


def check_sampling(
    logits: Tensor, seeds: Tensor, shift: Tensor | None, strength: Tensor | None, rows: Tensor | None
) -> None:
    fits = logits.ndim == 2 and seeds.shape == logits.shape[:1]
    if fits and shift is not None:
        fits = strength is not None and strength.shape == seeds.shape and shift.shape[1:] == logits.shape[1:]
        fits = fits and len(shift if rows is None else rows) == len(logits)
    if not fits:
        raise ValueError(f"the seeds, shift or strengths do not fit logits of shape {list(logits.shape)}")


@operation()
def sample(
    logits: Tensor,
    seeds: Tensor,
    temperature: float = 1.0,
    top_p: float = 1.0,
    shift: Tensor | None = None,
    strength: Tensor | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """Draw one token a row from softmax((logits + strength * shift[rows]) / temperature): int64 [batch].

    Tokens are ranked by shifted score, the lower id first among equals. The nucleus holds each token
    for which the mass ranked before it is below `top_p`, so it is never empty. Temperature zero takes
    the first in rank. A row with NaN, +inf or nothing but -inf gives INVALID, for the caller to raise
    on when it reads the tokens. `seeds` is int64 [batch] and `strength` float32 [batch].
    """
    check_sampling(logits, seeds, shift, strength, rows)
    scores = logits.float()
    if shift is not None and strength is not None:
        scores = scores + strength[:, None] * (shift if rows is None else shift[rows])
    ranked, order = scores.sort(dim=1, descending=True, stable=True)
    chosen = order[:, 0]
    if temperature:
        chances = ((ranked - ranked[:, :1]).double() / temperature).softmax(1)
        inside = (chances.cumsum(1) - chances < top_p) | (top_p >= 1)
        speeds = chances * inside / clocks(seeds, scores.shape[1]).gather(1, order)
        chosen = order.gather(1, speeds.argmax(1, keepdim=True))[:, 0]
    return torch.where(ranked[:, 0].isfinite(), chosen, INVALID)
