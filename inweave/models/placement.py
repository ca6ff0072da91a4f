"""Putting a model on a device at a precision."""

from dataclasses import dataclass
from typing import TypeVar

import llvmlite.binding
import torch
from torch import nn

from inweave.errors import InweaveError
from inweave.models.blocks import LayerNorm, Linear

M = TypeVar("M", bound=nn.Module)

_PRECISIONS = {"cpu": ("int8", "float32"), "cuda": ("float16", "bfloat16", "float32")}  # default first


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InweaveError(f"unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise InweaveError(f"device {name} is not available: PyTorch sees {torch.cuda.device_count()} GPUs")
    if index:
        torch.cuda.set_device(int(index))  # Triton launches on the current device
    return torch.device("cuda", torch.cuda.current_device())


def mixed_type(precision: str, device: torch.device) -> torch.dtype:
    """The type for autocast: automatically, bfloat16 where the hardware has instructions for it."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise InweaveError(f"training cannot use precision {precision!r}: choose auto, float32 or bfloat16")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = llvmlite.binding.get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if native else torch.float32


@dataclass(frozen=True)
class Placement:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Placement":
        chosen = choose_device(device)
        allowed = _PRECISIONS[chosen.type]
        if precision != "auto" and precision not in allowed:
            raise InweaveError(
                f"precision {precision!r} is not available on {chosen.type}: choose from {', '.join(allowed)}"
            )
        return cls(chosen, allowed[0] if precision == "auto" else precision)

    @property
    def dtype(self) -> torch.dtype:
        """The type of activations."""
        return torch.float32 if self.precision == "int8" else getattr(torch, self.precision)

    def apply(self, model: M) -> M:
        """Freeze `model` for inference, in place."""
        model.requires_grad_(False).eval().to(self.device, self.dtype)
        for module in model.modules():
            if isinstance(module, Linear) and self.precision == "int8":
                module.pack()
            elif isinstance(module, Linear):
                module.weight.data = module.weight.contiguous()
        return model


@torch.no_grad()
def ease_quantization(norm: LayerNorm | None, head: Linear) -> None:
    """Center an output matrix, and move the gain and bias of the norm before it into it. The softmax stays the same.

    GPT-2's gain makes a few activations hundreds of times the rest, which would cost 10% in perplexity.
    """
    matrix = head.weight.float()
    matrix = matrix - matrix.mean(0)
    if norm is not None:
        if norm.bias is not None:
            head.bias = nn.Parameter(matrix @ norm.bias.float() + (0 if head.bias is None else head.bias))
            norm.bias.data = torch.zeros_like(norm.bias)
        matrix.mul_(norm.weight)
        norm.weight.data = torch.ones_like(norm.weight)
    head.weight = nn.Parameter(matrix)
