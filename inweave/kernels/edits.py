"""The Levenshtein oracle and the two edits it labels, on right-padded int64 [batch, length] ids."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.errors import InweaveError
from inweave.kernels.backend import operation

MAX_LENGTH = 4096


def check_pair(state: Tensor, target: Tensor) -> None:
    if state.ndim != 2 or target.ndim != 2 or len(state) != len(target):
        raise InweaveError(
            f"state and target must be [batch, length] with one batch size, "
            f"not {list(state.shape)} and {list(target.shape)}"
        )
    if state.is_floating_point() or target.is_floating_point():
        raise InweaveError("state and target must hold integer ids")
    if max(state.shape[1], target.shape[1]) > MAX_LENGTH:
        raise InweaveError(f"the oracle takes rows of at most {MAX_LENGTH} tokens")


def check_labels(tokens: Tensor, labels: Tensor, columns: int) -> None:
    if tokens.ndim != 2 or labels.shape != (len(tokens), columns):
        raise InweaveError(f"labels of shape {list(labels.shape)} do not fit tokens of shape {list(tokens.shape)}")


@operation()
def edit_oracle(state: Tensor, target: Tensor, pad: int = 1) -> tuple[Tensor, Tensor]:
    """The fewest deletions and insertions that turn each state into its target.

    Rows start and end with boundary tokens. Returns `delete`, bool and lined up with `state`, and
    `insert`, int64 [batch, length - 1]: a count for each gap of the kept tokens, from the left,
    padded with zeros. Ties break as in fairseq: from the end, insert before delete before keep.
    """
    check_pair(state, target)
    batch, length = state.shape
    real = state != pad
    # common[b, i, j] is the longest common subsequence of state[b, :i] and target[b, :j].
    common = torch.zeros(batch, length + 1, target.shape[1] + 1, dtype=torch.long, device=state.device)
    for i in range(length):
        same = (state[:, i, None] == target) & real[:, i, None]
        common[:, i + 1, 1:] = torch.maximum(common[:, i, 1:], common[:, i, :-1] + same).cummax(1).values

    delete = torch.zeros_like(real)
    matched = torch.zeros_like(state, dtype=torch.long)
    left = common[:, -1, -1:]
    for i in reversed(range(length)):
        column = (common[:, i + 1] < left).sum(1, keepdim=True)  # where inserting has to stop
        keep = common[:, i].gather(1, column) < left
        delete[:, i], matched[:, i] = real[:, i] & ~keep[:, 0], column[:, 0]
        left = left - keep.long()
    columns = delete_tokens(matched, delete | ~real, pad=0)
    return delete, (columns[:, 1:] - columns[:, :-1] - 1).clamp(min=0)


@operation()
def delete_tokens(tokens: Tensor, delete: Tensor, pad: int = 1) -> Tensor:
    """Drop the tokens that the bool mask marks and close up to the left. The shape stays."""
    check_labels(tokens, delete, tokens.shape[1])
    order = delete.to(torch.uint8).argsort(dim=1, stable=True)
    return tokens.masked_fill(delete, pad).gather(1, order)


@operation()
def insert_placeholders(tokens: Tensor, counts: Tensor, width: int, placeholder: int = 3, pad: int = 1) -> Tensor:
    """Put counts[b, i] >= 0 placeholders between tokens i and i + 1: [batch, width].

    `counts` is [batch, length - 1]; counts beside padding are ignored. What passes `width` is dropped.
    """
    check_labels(tokens, counts, tokens.shape[1] - 1)
    real = tokens != pad
    places = (F.pad(counts * real[:, 1:], (1, 0)) + 1).cumsum(1) - 1
    total = ((places + 1) * real).amax(1, keepdim=True)
    out = torch.where(torch.arange(width + 1, device=tokens.device) < total, placeholder, pad).to(tokens.dtype)
    return out.scatter(1, places.clamp(max=width), tokens)[:, :width].contiguous()
