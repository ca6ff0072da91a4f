"""R2T's shift: each token's highest cosine with a token of the right sentence."""

from typing import NamedTuple

import torch
from torch import Tensor

from inweave.kernels.backend import operation
from inweave.kernels.int8 import Int8Weight


class Directions(NamedTuple):
    """An embedding matrix, ready for cosines. A zero row has cosine zero with everything."""

    table: Tensor  # [vocabulary, width]
    inverse_norms: Tensor  # float32 [vocabulary]
    packed: Int8Weight | None = None  # `table` in int8, which the CPU then reads in its place

    @classmethod
    def of(cls, table: Tensor, int8: bool = False) -> "Directions":
        table = table.detach()
        norms = torch.linalg.vector_norm(table, dim=1, dtype=torch.float32)
        return cls(table, torch.where(norms > 0, 1 / norms, 0), Int8Weight.quantize(table) if int8 else None)


@operation()
def r2t_shift(right: Tensor, directions: Directions) -> Tensor:
    """max(0, max over t of cos(v, right[b, t])) for every token v: float32 [batch, vocabulary].

    `right` is int64 [batch, length], padded with -1. The kernels take the maximum inside the
    product, and never store the vocabulary-by-sentence matrix that this reference does.
    """
    table, inverse_norms, ids = directions.table.float(), directions.inverse_norms, right.clamp(min=0)
    units = table[ids] * (inverse_norms[ids] * (right >= 0))[..., None]
    return ((units @ table.T).amax(1) * inverse_norms).clamp(min=0)


@operation()
def r2t_scores(logits: Tensor, right: Tensor, directions: Directions, strength: float) -> Tensor:
    """The paper's whole formula, log_softmax(logits) + strength * shift: float32 [batch, vocabulary]."""
    return logits.float().log_softmax(1) + strength * r2t_shift(right, directions)


def check_logits(logits: Tensor, right: Tensor, directions: Directions) -> None:
    if logits.shape != (len(right), len(directions.table)):
        raise ValueError(f"logits of shape {list(logits.shape)} do not fit the sentences and the embedding")
