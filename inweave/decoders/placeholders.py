"""The Levenshtein Transformer's decisions: delete, count the placeholders of each gap, fill them at once."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from inweave.decoders.editing import Policy, States, grown
from inweave.kernels.stages import stage
from inweave.models.checkpoint import Biases
from inweave.models.inputs import Example, picked
from inweave.models.passes import Passes, Whole
from inweave.models.seq2seq import Levenshtein, gaps
from inweave.models.vocabulary import PLACEHOLDER


class PlaceholderPolicy(Policy):
    def __init__(self, network: Levenshtein, examples: Sequence[Example], biases: Biases, first_token: int) -> None:
        """Placeholders are filled with tokens from `first_token` up."""
        super().__init__(len(examples), biases)
        self._network, self._first_token, self.routes = network, first_token, network.routes
        self._limits = [max(10, 2 * len(example.source)) for example in examples]
        sources, longest = [e.source for e in examples], max(*self._limits, *(len(e.start) for e in examples))
        self._passes = Passes(network, list(map(len, sources)), longest, others=network.stacks.values())
        with stage("encode"):
            self._passes.encode_plain(sources)

    def _hidden(self, route: tuple[str, int], whole: Whole) -> Tensor:
        network, (name, depth) = self._network, route
        self._passes.reserve(int(whole.lengths.max()))
        table = whole.table(whole.tokens, whole.places)
        return self._passes.decode(network.embedding, table, None, network.stack(name), depth)

    def _read(self, route: tuple[str, int], whole: Whole) -> np.ndarray:
        network, hidden = self._network, self._hidden(route, whole)
        both = torch.cat([network.delete(hidden[:-1]), network.insert(gaps(hidden[None])[0])], 1)
        logits = both.float().cpu().numpy()
        sizes, found = logits[:, 3:] - logits[:, 2:3], np.zeros((4, len(hidden)), np.float32)
        nothing = 1 / (1 + np.exp(np.minimum(sizes, 60)).sum(1))
        found[:, :-1] = logits[:, 1] - logits[:, 0], sizes.max(1), 1 - nothing, sizes.argmax(1) + 1
        return found

    def fill(self, states: States, gaps: dict[int, dict[int, int]]) -> dict[int, dict[int, list[int]]]:
        """As in fairseq, twice the source's length bounds each gap, and stops further growth once reached."""
        blanks: dict[int, dict[int, list[int]]] = {sentence: {} for sentence in states}
        for sentence, counts in gaps.items():
            limit, room = self._limits[sentence], self._network.architecture.max_length - len(states[sentence])
            for gap, count in counts.items() if len(states[sentence]) < limit else ():
                blanks[sentence][gap] = [PLACEHOLDER] * min(count, limit, room)
                if min(count, limit) > room:
                    self.capped.add(sentence)
                room -= len(blanks[sentence][gap])
        if masked := {s: grown(states[s], own) for s, own in blanks.items() if any(own.values())}:
            self.passes += 1
            whole = Whole.of(list(masked.values()), masked)
            places = np.flatnonzero(whole.tokens == PLACEHOLDER).tolist()
            hidden = picked(self._hidden(self._network.routes[2], whole), places)
            chosen = self._network.output(hidden)[:, self._first_token :].max(1).indices.tolist()
            tokens = (token + self._first_token for token in chosen)
            blanks = {s: {gap: list(islice(tokens, len(x))) for gap, x in own.items()} for s, own in blanks.items()}
        return blanks
