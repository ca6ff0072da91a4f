"""An encoder-decoder's passes in inference. The sentences' tokens lie end to end, so no padding is computed."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from inweave import kernels
from inweave.models.blocks import Cache
from inweave.models.inputs import Ids, on_device, padded, places
from inweave.models.seq2seq import Seq2Seq
from inweave.models.stack import Context, Stack

Embed = Callable[..., Tensor]  # from columns [tokens, 1], and features if there are any


class Whole(NamedTuple):
    """For each token of some sentences, all of which it sees."""

    tokens: np.ndarray
    places: np.ndarray
    lengths: np.ndarray
    sentences: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[Ids], sentences: Iterable[int]) -> "Whole":
        sizes = np.array(list(map(len, texts)))
        firsts, lengths, owners = np.array([sizes.cumsum() - sizes, sizes, list(sentences)]).repeat(sizes, 1)
        tokens = np.fromiter(chain.from_iterable(texts), np.int64, len(firsts))
        return cls(tokens, np.arange(len(firsts)) - firsts, lengths, owners)

    def table(self, *inputs: np.ndarray) -> np.ndarray:
        """As `Passes` takes it."""
        return np.array([self.places, self.lengths, self.sentences, self.sentences, *inputs])


class Passes:
    """One batch's. It takes over the network's caches from the batch before.

    A table has a column for each token: its slot, the slots that it sees, its row of the cache, its
    sentence, and then what `embed` takes. A pass may overwrite the states that the previous one returned.
    """

    def __init__(
        self, network: Seq2Seq, lengths: Sequence[int], capacity: int, beam: int = 1, others: Iterable[Any] = ()
    ) -> None:
        """For sources of these `lengths`, and targets of up to `capacity` slots. `others` are further decoders."""
        self._network, self._lengths = network, np.array(lengths)
        like, stacks, sources = network.embedding.weight, (network.decoder, *others), (len(lengths), max(lengths))
        self._own = network.encoder.cache(*sources, like, "own")
        self._contexts = {stack: stack.cache(*sources, like, "context") for stack in stacks}
        self._rows = len(lengths) * beam
        self.reserve(capacity)

    def reserve(self, capacity: int) -> None:
        """Make room for longer targets, forgetting those in the caches."""
        like = self._network.embedding.weight
        self.caches = {stack: stack.cache(self._rows, capacity, like, "own") for stack in self._contexts}

    def encode(self, embed: Embed, table: np.ndarray) -> Tensor:
        """The encoder's states [tokens, width], which the decoders read from now on."""

        def step(table: Tensor, _: None) -> Tensor:
            slots, visible, rows, _sentences, *columns = table[..., None]
            states = self._network.encoder(embed(*columns), visible, cache=Cache(self._own, slots, rows[:, 0]))
            self._store(states, slots, rows[:, 0])
            return states[:, 0]

        return self._network.encoder.by_token(step, table, None, (self._own, *self._contexts.values()), embed)

    def encode_plain(self, sources: Sequence[Ids]) -> None:
        network = self._network
        if network.encoder.distances is None:
            whole = Whole.of(sources, range(len(sources)))
            self.encode(network.source_embedding, whole.table(whole.tokens, whole.places))
            return
        # A bias by distance needs each query in its place.
        tokens, lengths = padded(sources, network.device), on_device(self._lengths[:, None], network.device)
        self._store(network.encoder(network.source_embedding(tokens), lengths), places(tokens), None)

    def _store(self, states: Tensor, slots: Tensor, rows: Tensor | None) -> None:
        for stack, context in self._contexts.items():
            for layer, entries in zip(stack.layers, context, strict=True):
                kernels.cache_write(entries, layer.cross.context(states), slots, rows)

    def decode(
        self, embed: Embed, table: np.ndarray, features: np.ndarray | None = None, stack: Stack | None = None,
        depth: int | None = None,
    ) -> Tensor:  # fmt: skip
        """The decoder's states [tokens, width]."""
        decoder = self._network.decoder if stack is None else stack
        context, cache = self._contexts[decoder], self.caches[decoder]

        def step(table: Tensor, features: Tensor | None) -> Tensor:
            slots, visible, rows, sentences, *columns, sources = table[..., None]
            x = embed(*columns) if features is None else embed(*columns, features[:, None])
            source = Context(context, sources, sentences[:, 0])
            return decoder(x, visible, source, Cache(cache, slots, rows[:, 0]), depth)[:, 0]

        table = np.concatenate([table, self._lengths[table[3:4]]])
        return decoder.by_token(step, table, features, (cache, context), (embed, depth))
