"""Next-token logits for many texts at once, computing each distinct prefix once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inweave.models.blocks import Cache
from inweave.models.causal import CausalLM
from inweave.models.inputs import on_device, picked

_ROOT = -1
_PASS = 512  # tokens
_SLACK = 512  # slots that may hold abandoned text before they are looked for


def _rounded(size: int, least: int) -> int:
    return max(1 << (size - 1).bit_length(), least)


class PrefixTree:
    """Keys and values in a pool of slots, one for each token in a tree of the texts seen so far.

    So example stories, a prompt, candidates that begin alike and retries all share by themselves.
    """

    def __init__(self, model: CausalLM) -> None:
        self.model, self.embedding = model, model.tokens
        self.vocabulary, self.max_length = model.size.vocabulary, model.size.max_length
        self.end_of_text, self.stamp = model.size.end_of_text, model.stamp
        self.int8 = model.head.packed is not None
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        self._recent: dict[tuple[int, ...], list[int]] = {}  # the last call's texts, with their slots
        self._kept: Sequence[list[int]] = ()
        self._free: list[int] = []
        self._used = self._live = 0
        self._whole = True  # False if a pass was interrupted, leaving slots unwritten
        self._pool = self._paths = torch.empty(0, 0, 0, 0)

    def begin(self, kept: Sequence[list[int]] = ()) -> None:
        """Forget everything but what is known of these texts."""
        if not self._whole:
            self._children.clear()
        self._kept, self._recent, self._whole = kept, {}, True
        self._sweep()

    def _sweep(self) -> None:
        live = {slot for path in self._recent.values() for slot in path}
        for text in self._kept:
            slot: int | None = _ROOT
            for token in text:
                if slot is None or (slot := self._children.get((slot, token))) is None:
                    break
                live.add(slot)
        self._children = {edge: slot for edge, slot in self._children.items() if slot in live}
        self._used, self._live = max(live, default=-1) + 1, len(live)
        self._free = [slot for slot in reversed(range(self._used)) if slot not in live]

    def logits(self, texts: Sequence[list[int]], counts: Sequence[int] | None = None) -> Tensor:
        """After each of the last `count` tokens of each text, by default one: [sum of counts, vocabulary]."""
        if len(self._children) > 2 * self._live + _SLACK:
            self._sweep()
        self._whole = False
        work: dict[int, tuple[int, int, int, int, int]] = {}  # by slot: token, position, visible, text, slot
        wanted: list[int] = []
        children, recent, paths = self._children, {}, []
        for row, text in enumerate(texts):
            key, first = tuple(text), len(text) - (counts[row] if counts else 1)
            path = list(self._recent.get(key[:first], ()))
            parent = path[-1] if path else _ROOT
            for position in range(len(path), len(text)):
                edge = parent, text[position]
                new = edge not in children
                if new:
                    children[edge] = self._free.pop() if self._free else self._used
                    self._used = max(self._used, children[edge] + 1)
                path.append(parent := children[edge])
                if new or position >= first:
                    work.setdefault(parent, (edge[1], position, position + 1, row, parent))
            recent[key] = path
            paths.append(path)
            wanted += path[first:]
        self._recent = recent
        self._locate(paths)
        columns, needed = np.array(list(work.values())).T, set(wanted)
        states = [self._run(columns[:, first : first + _PASS], needed) for first in range(0, len(work), _PASS)]
        self._whole = True
        logits = self.model.head(states[0] if len(states) == 1 else torch.cat(states))
        places = {slot: i for i, slot in enumerate(filter(needed.__contains__, work))}
        return picked(logits, [places[slot] for slot in wanted])

    def _run(self, table: np.ndarray, needed: set[int]) -> Tensor:
        """One pass: the states of the needed slots among its tokens."""
        body, device = self.model.body, self.embedding.device
        kept = [i for i, slot in enumerate(table[4].tolist()) if slot in needed]
        if not body.replays(table.shape[1], device):
            return self._step(on_device(table, device), on_device(kept or [0], device))[: len(kept)]
        states = picked(body.by_token(self._step, table, None, (self._pool, self._paths), None), kept)
        return states.clone() if table.shape[1] == _PASS else states  # another pass may follow

    def _step(self, table: Tensor, kept: Tensor | None) -> Tensor:
        tokens, positions, visible, rows, slots = table[..., None]
        cache = Cache(self._pool, slots, rows[:, 0], self._paths)
        return self.model.body(self.model.embed(tokens, positions), visible, cache=cache, kept=kept)[:, 0]

    def _locate(self, paths: list[list[int]]) -> None:
        self._reserve(len(paths), max(map(len, paths)))
        table = np.zeros((len(paths), self._paths.shape[1]), np.int64)
        for row, path in zip(table, paths, strict=True):
            row[: len(path)] = path
        self._paths[: len(paths)].copy_(torch.from_numpy(table), non_blocking=True)

    def _reserve(self, texts: int, longest: int) -> None:
        """The pool and the table of paths move only when they grow, so that recorded passes can keep using them."""
        if self._used > self._pool.shape[2]:
            pool = self.model.body.room(1, _rounded(self._used, 1024), self.embedding)
            if self._pool.numel():
                pool[:, :, : self._pool.shape[2]] = self._pool
            self._pool = pool
        rows, columns = self._paths.shape[:2]
        if texts > rows or longest > columns:
            shape = _rounded(max(texts, rows), 32), _rounded(max(longest, columns), 64)
            self._paths = torch.zeros(shape, dtype=torch.long, device=self.embedding.device)
