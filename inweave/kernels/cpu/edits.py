"""The oracle as a bit-parallel longest common subsequence, 64 cells to a machine word."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from inweave.kernels.cpu.arrays import indices
from inweave.kernels.cpu.threads import share, spread
from inweave.kernels.cpu.vector import count_bits, equal_bits, highest_bit
from inweave.kernels.edits import check_labels, check_pair
from inweave.kernels.replay import dense, launch

_ALL = np.uint64(2**64 - 1)


@njit(cache=True, inline="always")
def _length(row: np.ndarray, pad: int) -> int:
    length = len(row)
    while length and row[length - 1] == pad:
        length -= 1
    return length


@njit(cache=True, nogil=True)
def _label(
    part: int, parts: int, state: np.ndarray, target: np.ndarray, pad: int, delete: np.ndarray, insert: np.ndarray
) -> None:
    blocks = (target.shape[1] + 63) // 64
    # Bit j of flat[i] is clear where target[j] lengthens the subsequence common with state[:i].
    flat = np.full((state.shape[1] + 1, blocks), _ALL)
    wanted = np.full(blocks * 64, pad, np.int64)
    matched = np.empty(state.shape[1], np.int64)
    for row in share(len(state), part, parts):
        n, m = _length(state[row], pad), _length(target[row], pad)
        for j in range(target.shape[1]):
            wanted[j] = target[row, j]
        used = (m + 63) // 64
        for i in range(n):
            carry = np.uint64(0)
            for block in range(used):
                same = equal_bits(wanted, block * 64, state[row, i])
                if m - block * 64 > 32:
                    same |= equal_bits(wanted, block * 64 + 32, state[row, i]) << np.uint64(32)
                above = flat[i, block]
                total = above + (above & same)
                flat[i + 1, block] = (total + carry) | (above & ~same)
                carry = np.uint64(total < above) | np.uint64(total + carry < total)

        j, kept = m - 1, 0
        for i in range(n - 1, -1, -1):
            while j >= 0:  # insert for as long as that costs nothing
                steps = ~flat[i + 1, j >> 6] & (_ALL >> np.uint64(63 - (j & 63)))
                if steps:
                    j = (j & ~63) + highest_bit(steps)
                    break
                j = (j & ~63) - 1
            keep = j >= 0 and _steps(flat, i, j) < _steps(flat, i + 1, j)
            delete[row, i] = not keep
            matched[kept] = j
            kept += keep
            j -= keep
        delete[row, n:] = False
        insert[row] = 0
        for gap in range(kept - 1):
            insert[row, gap] = matched[kept - 2 - gap] - matched[kept - 1 - gap] - 1


@njit(cache=True, inline="always")
def _steps(flat: np.ndarray, i: int, j: int) -> int:
    """The length of the subsequence common to state[:i] and target[: j + 1]."""
    total = count_bits(~flat[i, j >> 6] << np.uint64(63 - (j & 63)))
    for block in range(j >> 6):
        total += count_bits(~flat[i, block])
    return total


def edit_oracle(state: Tensor, target: Tensor, pad: int = 1) -> tuple[Tensor, Tensor]:
    check_pair(state, target)
    delete = torch.empty(state.shape, dtype=torch.bool)
    insert = torch.empty(len(state), max(state.shape[1] - 1, 0), dtype=torch.long)
    pair = indices(state), indices(target)
    spread(_label, state.numel() // 2048, *pair, pad, delete.numpy(), insert.numpy())
    return delete, insert


@njit(cache=True, nogil=True)
def _delete(tokens: np.ndarray, delete: np.ndarray, pad: int, out: np.ndarray) -> None:
    for row in range(len(tokens)):
        kept = 0
        for i in range(tokens.shape[1]):
            out[row, kept] = tokens[row, i]
            kept += not delete[row, i]
        out[row, kept:] = pad


def delete_tokens(tokens: Tensor, delete: Tensor, pad: int = 1) -> Tensor:
    check_labels(tokens, delete, tokens.shape[1])
    out = torch.empty(tokens.shape, dtype=torch.long)
    launch(_delete, indices(tokens), dense(delete, torch.bool).numpy(), pad, out.numpy())
    return out


@njit(cache=True, nogil=True)
def _insert(tokens: np.ndarray, counts: np.ndarray, placeholder: int, pad: int, out: np.ndarray) -> None:
    width = out.shape[1]
    for row in range(len(tokens)):
        out[row] = placeholder
        place = 0
        for i in range(_length(tokens[row], pad)):
            place += min(max(counts[row, i - 1], 0), width) if i else 0
            if place < width:
                out[row, place] = tokens[row, i]
            place += 1
        out[row, place:] = pad


def insert_placeholders(tokens: Tensor, counts: Tensor, width: int, placeholder: int = 3, pad: int = 1) -> Tensor:
    check_labels(tokens, counts, tokens.shape[1] - 1)
    out = torch.empty(len(tokens), width, dtype=torch.long)
    launch(_insert, indices(tokens), indices(counts), placeholder, pad, out.numpy())
    return out
