"""What the gradient-based baselines share: distributions over tokens as a language model's input."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.models.causal import CausalLM


def soft(model: CausalLM, logits: Tensor, temperature: float) -> Tensor:
    """The mean embedding under softmax(logits / temperature)."""
    return (logits / temperature).softmax(-1).to(model.tokens.dtype) @ model.tokens


def vectors(model: CausalLM, tokens: list[int], batch: int = 1) -> Tensor:
    return model.tokens[torch.tensor(tokens, dtype=torch.long, device=model.tokens.device)].expand(batch, -1, -1)


def future_loss(model: CausalLM, before: Tensor, future: list[int]) -> Tensor:
    """The mean cross-entropy of the future's tokens after each row of vectors: [batch]."""
    hidden = model.extend(torch.cat([before, vectors(model, future[:-1], len(before))], 1), 0)
    logits = model.head(hidden[:, -len(future) :]).float()
    labels = torch.tensor(future, device=logits.device).repeat(len(before))
    return F.cross_entropy(logits.flatten(0, 1), labels, reduction="none").view(len(before), -1).mean(1)


@torch.no_grad()
def unroll(
    model: CausalLM,
    context: Tensor,
    steps: int,
    revise: Callable[[int, Tensor], Tensor],
    feed: Callable[[Tensor], Tensor],
) -> Tensor:
    """Rows [batch, steps, ...] after the context's vectors, with a key-value cache.

    `revise` makes each step's row from the model's logits, and `feed` the next input from that row.
    """
    cache = model.body.cache(len(context), context.shape[1] + steps, model.tokens)
    rows = [revise(0, model.head(model.extend(context, 0, cache)[:, -1]).float())]
    for step in range(1, steps):
        hidden = model.extend(feed(rows[-1])[:, None], context.shape[1] + step - 1, cache)
        rows.append(revise(step, model.head(hidden[:, 0]).float()))
    return torch.stack(rows, 1)
