"""Optimizer steps, in one process or in several under torchrun."""

import ctypes
import functools
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from inweave.decoders.examples import unless_distant
from inweave.errors import InweaveError
from inweave.models.checkpoint import TranslationModel, own_tensors
from inweave.models.inputs import padded
from inweave.models.processes import rank_and_world
from inweave.training import losses
from inweave.training.data import Corpus, batches
from inweave.training.optimizer import Optimizer
from inweave.training.settings import Settings
from inweave.training.span_loss import MIN_SIMILARITY, span_loss

_RELEASE_EVERY = 25  # steps


@contextmanager
def _reusing_memory() -> Iterator[Callable[[], object]]:
    """Have glibc keep freed blocks: faulting them in again at every step costs a fifth of its time.

    Tensors of ever-changing sizes then fragment the heap without bound, so the caller gets a
    function that hands the unused pages back.
    """
    if platform.libc_ver()[0] != "glibc":
        yield lambda: None
        return
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)
    try:
        yield lambda: libc.malloc_trim(0)
    finally:
        libc.mallopt(mmap_max, 65536)  # its default
        libc.malloc_trim(0)


class Trainer:
    """A step's batches and random draws depend only on the seed and the step's number.

    So a resumed run repeats the steps it lost exactly, and processes that share a step's
    micro-batches reach the gradient that one process would.
    """

    def __init__(self, model: TranslationModel, corpus: Corpus, settings: Settings, dtype: torch.dtype) -> None:
        self._network, self._corpus, self._settings, self._dtype = (model.network.train(), corpus, settings, dtype)
        objectives: dict[str, Callable[..., Tensor]] = {
            "improved": span_loss,
            "paper": functools.partial(losses.paper_loss, alpha=settings.alpha),
            "levenshtein": losses.levenshtein_loss,
            "autoregressive": losses.autoregressive_loss,
        }
        self._loss = objectives[model.recipe]
        self._min_similarity = MIN_SIMILARITY if model.recipe == "improved" else 0.0
        self._optimizer = Optimizer(self._network, settings.muon, settings.weight_decay, dtype)
        weights = list(self._network.parameters())
        self.gradient = torch.zeros(sum(weight.numel() for weight in weights), device=self._network.device)
        for weight, part in zip(weights, self.gradient.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = part.view_as(weight)
        self._micro = max(math.ceil(settings.batch_tokens / settings.micro_tokens), rank_and_world()[1])
        self.steps = settings.steps
        if settings.epochs is not None:
            seen = settings.epochs * sum(map(len, corpus.targets))
            self.steps = min(self.steps, max(20, math.ceil(seen / settings.batch_tokens)))

    def tensors(self) -> dict[str, Tensor]:
        """Everything that the next step depends on, not copied."""
        return own_tensors(self._network) | self._optimizer.tensors()

    def run(self, first: int = 0) -> Iterator[tuple[int, float, int]]:
        """Take the steps from `first`, yielding after each the number done, the loss and the target tokens."""
        stream = batches(self._corpus, math.ceil(self._settings.batch_tokens / self._micro), self._settings.seed)
        stream = islice(stream, first * self._micro, None)
        with _reusing_memory() as release:
            for step in range(first, self.steps):
                groups = list(islice(stream, self._micro))
                loss = self._accumulate(step, groups)
                norm = self.gradient.norm()
                if not norm.isfinite():
                    raise InweaveError(f"training diverged at step {step + 1}: lower the learning rate")
                if self._settings.muon:
                    self.gradient.div_(norm.clamp(min=1))
                self._optimizer.step(self._settings.rate_at(step, self.steps))
                if step % _RELEASE_EVERY == 0:
                    release()
                yield step + 1, loss, sum(len(self._corpus.targets[i]) for group in groups for i in group)

    def _accumulate(self, step: int, groups: list[Sequence[int]]) -> float:
        (rank, world), device = rank_and_world(), self._network.device
        self.gradient.zero_()
        total: Any = torch.zeros((), device=device)
        for index in range(rank, len(groups), world):
            torch.manual_seed(hash((self._settings.seed, step, index)))
            examples = [unless_distant(self._corpus.examples[i], self._min_similarity) for i in groups[index]]
            target = padded([self._corpus.targets[i] for i in groups[index]], device)
            with torch.autocast(device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
                loss = self._loss(self._network, examples, target) / len(groups)
            loss.backward()
            total += loss.detach()
        if world > 1:
            dist.all_reduce(self.gradient)
            dist.all_reduce(total)
        return float(total)
