"""Greedy decoding with a bonus for continuing a neighbor's target, which is also the draft.

The model first reads that target twice: after the neighbor's source, and after the input. A token that
is as likely both times translates what the two share. It gets its regret, which is how far it falls
short of the model's own choice, and a margin. A token that the input makes less likely gets less, or none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.bonus import Bonus, Guide, Reading
from inweave.errors import InweaveError
from inweave.kernels.sampling import INVALID
from inweave.kernels.stages import stage
from inweave.models.stepwise import Run, Stepwise

_ROWS = 256  # of logits held at once


@dataclass
class Sentence:
    source: list[int]
    guides: Sequence[Guide]
    limit: int
    written: list[int] = field(default_factory=list)
    passes: int = 0


class _Scores(NamedTuple):
    """At one position."""

    favorite: int
    gaps: list[float]  # how far below its logit those of the sentence's guides' tokens are
    surprise: float  # its negative log-probability, if that was asked for


@torch.inference_mode()
def decode_guided(model: Stepwise, sentences: Sequence[Sentence], strength: float = 1.0, drafting: bool = True) -> None:
    """Write each sentence, without its end token."""
    start, end = model.codec.start, model.codec.end
    guides = [sentence.guides if strength else () for sentence in sentences]
    every = [guide for own in guides for guide in own]
    longest = max([*(sentence.limit for sentence in sentences), *(len(guide.target) for guide in every)])
    with stage("encode"):
        model.stepper.encode([x.source for x in sentences] + [x.source for x in every], longest + len(start))
    with stage("measure"):
        readings, firsts = _measure(model, guides)
    live = {index: Bonus(own, readings[index], strength) for index, own in enumerate(guides)}

    def accept(index: int, draft: list[int], rows: list[_Scores]) -> None:
        sentence, pointer = sentences[index], live[index]
        sentence.passes += 1
        for proposed, (favorite, gaps, _) in zip([*draft, None], rows, strict=True):
            token = pointer.choose(favorite, gaps)
            sentence.written += [token] * (token != end)
            if token == end or len(sentence.written) >= sentence.limit:
                del live[index]
                return
            pointer.advance(token)
            if token != proposed:
                return

    for index, rows in firsts.items() if drafting else ():  # reading the nearest guide was a pass over a draft
        accept(index, guides[index][0].target[:-1], rows)
    while live:
        runs, drafts = [], []
        for index, pointer in live.items():
            written = sentences[index].written
            drafts.append(pointer.draft()[: sentences[index].limit - len(written) - 1] if drafting else [])
            known = Run(index, len(start) + len(written) - 1, written[-1:]) if written else Run(index, 0, start)
            runs.append(known._replace(tokens=known.tokens + drafts[-1]))
        with stage("step"):
            scores = _score(model, runs, [len(x) + 1 for x in drafts], [x.tokens for x in live.values()])
        for run, draft, rows in zip(runs, drafts, scores, strict=True):
            accept(run.sentence, draft, rows)


def _measure(
    model: Stepwise, guides: Sequence[Sequence[Guide]]
) -> tuple[list[list[Reading]], dict[int, list[_Scores]]]:
    """Each guide token's reading, and the scores along each sentence's nearest guide, which stays in its cache."""
    readings: list[list[Reading]] = [[] for _ in guides]
    along: dict[int, list[_Scores]] = {}
    places = list(accumulate(map(len, guides), initial=len(guides)))  # of the guides' sources in the batch
    for rank in reversed(range(max(map(len, guides)))):
        chosen = [(index, own) for index, own in enumerate(guides) if rank < len(own)]
        runs: list[Run] = []
        tokens = []
        for index, own in chosen:
            inputs = model.codec.start + own[rank].target[:-1]
            runs += Run(places[index] + rank, 0, inputs), Run(index, 0, inputs)
            tokens += [[token for guide in own for token in guide.target]] * 2
        counts = [len(run.tokens) - len(model.codec.start) + 1 for run in runs]
        scores = iter(_score(model, runs, counts, tokens, normalized=True))
        for index, own in chosen:
            before, along[index] = next(scores), next(scores)
            pairs = enumerate(zip(before, along[index], strict=True), sum(len(guide.target) for guide in own[:rank]))
            readings[index][:0] = [
                Reading(min(a.gaps[j], 1e4), b.gaps[j] + b.surprise - min(a.gaps[j], 1e4) - a.surprise)
                for j, (a, b) in pairs
            ]
    return readings, along


def _score(
    model: Stepwise, runs: Sequence[Run], counts: list[int], tokens: list[list[int]], normalized: bool = False
) -> list[list[_Scores]]:
    """One pass: the scores at the last `count` positions of each run, with the gaps of its `tokens`."""
    states, ends = model.stepper.states(runs), accumulate(len(run.tokens) for run in runs)
    if len(states) > sum(counts):
        states = states[[i for end, count in zip(ends, counts, strict=True) for i in range(end - count, end)]]
    width = max(map(len, tokens))
    wanted = torch.tensor([own + [0] * (width - len(own)) for own in tokens], dtype=torch.long, device=states.device)
    wanted = wanted.expand(counts[0], -1) if len(runs) == 1 else wanted.repeat_interleave(wanted.new_tensor(counts), 0)
    rows: list[_Scores] = []
    for first in range(0, len(states), _ROWS):
        rows += _rows(model, states[first : first + _ROWS], wanted[first : first + _ROWS], normalized)
    return [rows[end - count : end] for count, end in zip(counts, accumulate(counts), strict=True)]


def _rows(model: Stepwise, states: Tensor, wanted: Tensor, normalized: bool) -> list[_Scores]:
    logits = model.stepper.logits(states).float()
    if model.codec.banned:
        logits[:, model.codec.banned] = -torch.inf
    logits = logits.log_softmax(1) if normalized else logits
    best = kernels.sample(logits, wanted.new_zeros(len(states)), temperature=0.0)
    if INVALID in (favorites := best.tolist()):
        raise InweaveError("the model's scores are not finite; try --precision float32")
    tops = logits.gather(1, best[:, None])
    return list(map(_Scores, favorites, (tops - logits.gather(1, wanted)).tolist(), tops[:, 0].neg().tolist()))
