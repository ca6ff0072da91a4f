"""Muon for the layers' matrices and AdamW for the rest, or AdamW alone."""

from collections import defaultdict

import torch
from torch import Tensor, nn


def orthogonalized(matrices: Tensor) -> Tensor:
    """Push each matrix's singular values toward one by Newton-Schulz steps (Jordan et al. 2024)."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimizer:
    """`torch.optim.Muon` always computes in bfloat16, which is very slow on CPUs without it, and one
    matrix at a time; here equal shapes go in one batch, in the training precision.
    """

    MOMENTUM = 0.95

    def __init__(self, network: nn.Module, muon: bool, weight_decay: float, dtype: torch.dtype) -> None:
        self._weight_decay, self._dtype = weight_decay, dtype
        self._groups: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)
        self._others = []
        for name, weight in network.named_parameters():
            if muon and weight.ndim == 2 and ".layers." in name:
                self._groups[weight.shape].append(weight)
            else:
                self._others.append(weight)
        self._momenta = [torch.zeros_like(torch.stack(group)) for group in self._groups.values()]
        groups = [
            {"params": [weight for weight in self._others if weight.ndim == 2], "weight_decay": weight_decay},
            {"params": [weight for weight in self._others if weight.ndim != 2], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        for weight in self._others:  # made now, so that a checkpoint can be copied in
            moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
            self._adam.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}

    def tensors(self) -> dict[str, Tensor]:
        """The whole state, not copied."""
        state = {f"muon.{i}": momentum for i, momentum in enumerate(self._momenta)}
        for i, weight in enumerate(self._others):
            state |= {f"adam.{i}.{name}": tensor for name, tensor in self._adam.state[weight].items()}
        return state

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        for (shape, weights), momentum in zip(self._groups.items(), self._momenta, strict=True):
            gradient = torch.stack([weight.grad for weight in weights])  # type: ignore[misc]
            momentum.lerp_(gradient, 1 - self.MOMENTUM)
            updates = orthogonalized(gradient.lerp_(momentum, self.MOMENTUM).to(self._dtype))
            for weight, update in zip(weights, updates, strict=True):
                # Scaled to the size of an Adam update, so that one rate serves both (Liu et al. 2025).
                weight.mul_(1 - rate * self._weight_decay).add_(update, alpha=-rate * 0.2 * max(shape) ** 0.5)
