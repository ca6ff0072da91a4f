"""What a translation model is given: one sentence's ids, and a padded batch of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from inweave.kernels.replay import moved
from inweave.models.vocabulary import BOS, EOS, PAD

EMPTY = (BOS, EOS)
Ids = Sequence[int]


class Example(NamedTuple):
    """Every sequence has its boundaries."""

    source: Ids
    start: Ids = EMPTY  # the decoder's first state
    neighbor_source: Ids = EMPTY
    hints: Sequence[Ids] = ()  # the targets of the neighbor and of further matches; () for a missing one
    similarities: Sequence[float] = ()  # of the hints' sources to the input


def padded_array(rows: Sequence[Ids]) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), PAD, np.int64)
    for line, row in zip(array, rows, strict=True):
        line[: len(row)] = row
    return array


def padded(rows: Sequence[Ids], device: torch.device) -> Tensor:
    return torch.from_numpy(padded_array(rows)).to(device)


def on_device(values: ArrayLike, device: torch.device, dtype: type = np.int64) -> Tensor:
    """Without waiting for the work queued there."""
    return moved([torch.from_numpy(np.ascontiguousarray(values, dtype))], device)[0]


def picked(tensor: Tensor, rows: list[int]) -> Tensor:
    """Those rows, uncopied if they are consecutive."""
    first = rows[0] if rows else 0
    if rows == list(range(first, first + len(rows))):
        return tensor if len(rows) == len(tensor) else tensor[first : first + len(rows)]
    return tensor.index_select(0, on_device(rows, tensor.device))


def lengths(tokens: Tensor) -> Tensor:
    """[batch, 1], which is also the `visible` of a pass without a causal mask."""
    return (tokens != PAD).sum(1, keepdim=True)


def trimmed(tokens: Tensor) -> Tensor:
    """Without the columns that hold only padding."""
    return tokens[:, : int(lengths(tokens).max())]


def resized(tokens: Tensor, width: int) -> Tensor:
    """Padded or cut to so many columns."""
    return torch.nn.functional.pad(tokens, (0, width - tokens.shape[1]), value=PAD)


def places(tokens: Tensor) -> Tensor:
    """Each token's index in its row."""
    return torch.arange(tokens.shape[1], device=tokens.device).expand(tokens.shape[:2])
