"""Weights in eight bits, laid out for the CPU's dot-product instructions."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

LANES = 16  # output channels in one vector
PANEL = 64  # output channels stored together
GROUP = 64  # input channels that share one activation scale


@dataclass(frozen=True)
class Int8Weight:
    """A matrix [out, in] as a signed byte for each entry and a scale for each output channel."""

    codes: np.ndarray  # uint8 [panels, in / 4, PANEL, 4], offset by 128, zero-padded to PANEL and GROUP
    scales: np.ndarray  # float32 [panels * PANEL]
    shape: tuple[int, int]

    @classmethod
    def quantize(cls, weight: Tensor) -> "Int8Weight":
        raise NotImplementedError

    def dequantize(self) -> Tensor:
        raise NotImplementedError
