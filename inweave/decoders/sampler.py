"""Sampling from a causal LM with a shift, for a batch of texts that each go at their own pace."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from inweave import kernels
from inweave.errors import InweaveError
from inweave.kernels.sampling import INVALID
from inweave.kernels.stages import stage
from inweave.models.inputs import on_device
from inweave.models.language import LanguageModel


class Writer(Protocol):
    """One text in progress. It may drop tokens from its end."""

    tokens: list[int]  # the prompt and what has been written
    done: bool

    @property
    def steering(self) -> tuple[Tensor | None, float]:
        """A shift [vocabulary] and its strength. A batch's writers all have a shift, or none has."""

    def next_seed(self) -> int: ...

    def push(self, token: int) -> None: ...


@torch.inference_mode()
def shifts_toward(directions: kernels.Directions, sentences: Sequence[list[int]]) -> Sequence[Tensor]:
    """R2T's shift for each list of tokens, from one reading of the embedding."""
    width = max(map(len, sentences), default=0)
    right = on_device([row + [-1] * (width - len(row)) for row in sentences], directions.table.device)
    with stage("shift"):
        return kernels.r2t_shift(right, directions).unbind() if width else ()


@torch.inference_mode()
def write(model: LanguageModel, writers: Sequence[Writer], temperature: float, top_p: float) -> None:
    """Push tokens to every writer until it is done."""
    device = model.reader.embedding.device
    stacked: dict[int, tuple[int, Tensor]] = {}  # by a shift's identity: its row in `table`, and the shift itself
    table = None
    while writers := [writer for writer in writers if not writer.done]:
        with stage("step"):
            logits = model.reader.logits([writer.tokens for writer in writers])
        shifts, strengths = zip(*(writer.steering for writer in writers), strict=True)
        if shifts[0] is not None and any(id(shift) not in stacked for shift in shifts):
            distinct = {id(shift): shift for shift in shifts}
            stacked = {key: (row, shift) for row, (key, shift) in enumerate(distinct.items())}
            table = torch.stack(list(distinct.values()))
        columns = [[stacked[id(x)][0] if stacked else 0 for x in shifts], [writer.next_seed() for writer in writers]]
        (rows, seeds), factors = on_device(columns, device), on_device(strengths, device, np.float32)
        with stage("sample"):
            chosen = kernels.sample(logits, seeds, temperature, top_p, table, factors, rows).tolist()
        if INVALID in chosen:
            raise InweaveError("the model's scores are not finite; try --precision float32")
        for writer, token in zip(writers, chosen, strict=True):
            writer.push(token)
