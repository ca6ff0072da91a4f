"""Weights in eight bits, laid out for the CPU's dot-product instructions."""

import functools
import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

PANEL = 64  # output channels stored together
GROUP = 64  # input channels that share one activation scale
_HUGE_PAGE = 2 << 20
# Hadamard's matrix. Turning each group of inputs and of weights by it keeps their product, and spreads outliers.
TURN = functools.reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]], device="cpu")] * 6)


def pages(size: int) -> np.ndarray:
    """Page-aligned bytes, on huge pages where the system has them: streaming weights misses the TLB less."""
    if size < _HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.frombuffer(mmap.mmap(-1, size), np.uint8)
    block = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    start = -np.frombuffer(block, np.uint8).ctypes.data % _HUGE_PAGE
    with suppress(OSError):  # a last page that would be mostly empty stays small
        block.madvise(mmap.MADV_HUGEPAGE, start, (size + _HUGE_PAGE * 3 // 4) // _HUGE_PAGE * _HUGE_PAGE)
    return np.frombuffer(block, np.uint8, size, start)


@dataclass(frozen=True)
class Int8Weight:
    """A matrix [out, in] as a byte for each turned entry and a scale for each output channel."""

    codes: np.ndarray  # uint8 [panels, in / 4, PANEL, 4], offset by 128, zero-padded to PANEL and GROUP
    scales: np.ndarray  # float32 [panels * PANEL]
    shape: tuple[int, int]

    @classmethod
    def quantize(cls, weight: Tensor) -> "Int8Weight":
        outputs, inputs = weight.shape
        panels, quads = -(-outputs // PANEL), -(-inputs // GROUP) * GROUP // 4
        codes = pages(panels * quads * PANEL * 4).reshape(panels, quads, PANEL, 4)
        scales = torch.empty(panels, PANEL)
        for panel in range(0, panels, 4):  # a few at a time stay in the cache
            rows = weight[panel * PANEL : (panel + 4) * PANEL].float()
            rows = F.pad(rows, (0, quads * 4 - inputs, 0, -len(rows) % PANEL))
            rows = (rows.reshape(-1, GROUP) @ (TURN / GROUP)).view(rows.shape)
            scale = (rows.abs().amax(1, keepdim=True) / 127).clamp(min=1e-30)
            packed = (rows / scale).round_().add_(128).to(torch.uint8).view(torch.int32)
            codes[panel : panel + 4].view(np.int32)[..., 0] = packed.view(-1, PANEL, quads).mT.numpy()
            scales[panel : panel + 4] = scale.view(-1, PANEL)
        return cls(codes, scales.flatten().numpy(), (outputs, inputs))

    def dequantize(self) -> Tensor:
        codes = torch.from_numpy(self.codes).transpose(1, 2).reshape(len(self.scales), -1)
        turned = (codes.float() - 128) * torch.from_numpy(self.scales)[:, None]
        return (turned.view(-1, GROUP) @ TURN).view(turned.shape)[: self.shape[0], : self.shape[1]]
