"""Sampling from a causal LM with R2T's shift, for a batch of texts that each go at their own pace."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from inweave import kernels
from inweave.errors import InweaveError
from inweave.kernels.replay import Replayer
from inweave.kernels.sampling import INVALID
from inweave.kernels.stages import stage
from inweave.models.blocks import Cache
from inweave.models.gpt2 import GPT2


class Writer(Protocol):
    """One text in progress. It may drop tokens from its end, but never those of the prompt."""

    tokens: list[int]  # the prompt and what has been written
    right: list[int]  # the tokens to steer toward; none for no shift
    max_length: int
    done: bool

    @property
    def strength(self) -> float: ...

    def next_seed(self) -> int: ...

    def push(self, token: int) -> None: ...


class Sampler:
    def __init__(self, model: GPT2, guided: bool = True) -> None:
        self.model = model
        self._directions = kernels.Directions.of(model.tokens, model.head.packed is not None) if guided else None
        self._replayer = Replayer()
        self._shift = torch.empty(0)

    def _shifts(self, writers: Sequence[Writer]) -> Tensor | None:
        """Each writer's shift, in a buffer that recorded steps can keep reading."""
        width = max(len(writer.right) for writer in writers)
        if not width or self._directions is None:
            return None
        right = [writer.right + [-1] * (width - len(writer.right)) for writer in writers]
        shift = kernels.r2t_shift(torch.tensor(right, device=self.model.tokens.device), self._directions)
        if len(self._shift) < len(shift):
            self._shift = shift
        else:
            self._shift[: len(shift)] = shift
        return self._shift

    @torch.inference_mode()
    def run(self, writers: Sequence[Writer], temperature: float, top_p: float) -> None:
        """Push tokens to every writer until it is done."""
        model, device = self.model, self.model.tokens.device
        with stage("shift"):
            shift = self._shifts(writers)
        cache = model.body.cache(len(writers), max(writer.max_length for writer in writers), model.tokens)

        def choose(hidden: Tensor, seeds: Tensor, strengths: Tensor, rows: Tensor) -> Tensor:
            return kernels.sample(model.head(hidden), seeds, temperature, top_p, shift, strengths, rows)

        def step(table: Tensor, strengths: Tensor) -> Tensor:
            tokens, positions, visible, rows, seeds = table[..., None]
            hidden = model.body(model.embed(tokens, positions), visible, cache=Cache(cache, positions, rows[:, 0]))
            return choose(hidden[:, 0], seeds[:, 0], strengths, rows[:, 0])

        live, prompts = list(enumerate(writers)), [writer.tokens for writer in writers]
        width = max(map(len, prompts))
        padded = torch.tensor([prompt + [0] * (width - len(prompt)) for prompt in prompts], device=device)
        with stage("prompt"):
            hidden: Tensor | None = model.extend(model.tokens[padded], 0, cache)
        while live:
            columns = [(w.tokens[-1], len(w.tokens) - 1, len(w.tokens), row, w.next_seed()) for row, w in live]
            table = torch.tensor(list(zip(*columns, strict=True)), device=device)
            strengths = torch.tensor([writer.strength for _, writer in live], dtype=torch.float32, device=device)
            if hidden is not None:
                with stage("sample"):
                    chosen, hidden = choose(hidden[table[3], table[1]], table[4], strengths, table[3]), None
            else:
                name = temperature, top_p, None if shift is None else (shift.data_ptr(), len(shift))
                with stage("step"):
                    chosen = self._replayer(step, (table, strengths), cache, name)
            for (_, writer), token in zip(live, chosen.tolist(), strict=True):
                if token == INVALID:
                    raise InweaveError("the model's scores are not finite; try --precision float32")
                writer.push(token)
            live = [(row, writer) for row, writer in live if not writer.done]
