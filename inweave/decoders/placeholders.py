"""The Levenshtein Transformer's decisions: delete, count the placeholders of each gap, fill them at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.editing import Policy
from inweave.kernels.stages import stage
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, lengths
from inweave.models.seq2seq import Levenshtein, gaps
from inweave.models.vocabulary import EOS, PAD, PLACEHOLDER

_DELETE, _INSERT, _FILL = range(3)


class PlaceholderPolicy(Policy):
    def __init__(self, network: Levenshtein, examples: Sequence[Example], biases: Biases, first_token: int) -> None:
        """Placeholders are filled with tokens from `first_token` up."""
        super().__init__(len(examples))
        self._network, self._biases, self._first_token = network, biases, first_token
        with stage("encode"):
            self._contexts = network.encode(examples)
        limits = [[max(10, 2 * len(example.source))] for example in examples]
        self._limits = torch.tensor(limits, device=network.device)

    def _hidden(self, head: int, state: Tensor, rows: Tensor) -> Tensor:
        name, _ = route = self._network.routes[head]
        return self.once(
            route, state, rows, lambda: self._network.decode(state, {name: self._contexts[name].select(rows)}, route)
        )

    def delete(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        logits = self._network.delete(self._hidden(_DELETE, state, rows)).diff()[..., 0]
        self.note("wrong", rows, logits.sigmoid() * (state > EOS))
        return logits > (self._biases.keep if first else self._biases.keep_later)

    def counts(self, state: Tensor, rows: Tensor, first: bool) -> Tensor:
        """As in fairseq, twice the source's length bounds each gap, and stops further growth once reached."""
        logits = self._network.insert(gaps(self._hidden(_INSERT, state, rows)))
        real = state[:, 1:] != PAD
        self.note("missing", rows, (1 - logits.softmax(2)[..., 0]) * real)
        logits[..., 0] -= self._biases.insert if first else self._biases.insert_later
        limits = self._limits[rows]
        return torch.minimum(logits.argmax(2), limits) * (real & (lengths(state) < limits))

    def insert(self, state: Tensor, rows: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        counts, size, most = (self.counts(state, rows, first), lengths(state), self._network.architecture.max_length)
        totals = (counts.sum(1) + size[:, 0]).tolist()
        if max(totals) > most:
            self.capped.update(row for row, total in zip(rows.tolist(), totals, strict=True) if total > most)
            counts = torch.minimum(counts.cumsum(1), most - size).diff(prepend=torch.zeros_like(size))
        state = kernels.insert_placeholders(state, counts, min(max(totals), most))
        blank = state == PLACEHOLDER
        if blank.any():
            logits = self._network.output(self._hidden(_FILL, state, rows)[blank])
            state = state.masked_scatter(blank, logits[:, self._first_token :].max(1).indices + self._first_token)
        return state, blank
