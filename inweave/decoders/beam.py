"""Left-to-right translation with a key-value cache: fairseq's beam search, which is greedy at width one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from inweave.decoders.editing import Decoded
from inweave.kernels.stages import stage
from inweave.models.inputs import Example, on_device
from inweave.models.passes import Passes
from inweave.models.seq2seq import Autoregressive
from inweave.models.vocabulary import BOS, EOS, PAD


class _Hypothesis(NamedTuple):
    score: float
    tokens: tuple[int, ...]
    sentence: int
    row: int  # of the cache


def beam_search(
    network: Autoregressive,
    examples: Sequence[Example],
    beam: int = 1,
    banned: Sequence[int] = (PAD,),
    length: int | None = None,
) -> list[Decoded]:
    """The best hypothesis of each sentence by mean log-probability. `length` forces that many tokens."""
    most = network.architecture.max_length - 2
    limits = [length or min(3 * len(example.source) + 20, most) for example in examples]
    sources = list(map(network.source_of, examples))
    passes = Passes(network, list(map(len, sources)), max(limits) + 1, beam)
    with stage("encode"):
        passes.encode_plain(sources)
    cache = passes.caches[network.decoder]
    live = [_Hypothesis(0.0, (EOS,), sentence, sentence * beam) for sentence in range(len(examples))]
    finished: list[list[_Hypothesis]] = [[] for _ in examples]
    forbidden = on_device(banned, network.device)
    step = 0
    while live:
        table = [(step, step + 1, h.row, h.sentence, h.tokens[-1], step) for h in live]
        with stage("step"):
            scores = network.output(passes.decode(network.embedding, np.array(table).T))
        if beam > 1:
            scores = scores.float().log_softmax(1)
        scores.index_fill_(1, forbidden, -torch.inf)
        if step < (length or 1):
            scores[:, EOS] = -torch.inf
        best = scores.topk(min(2 * beam, scores.shape[1])) if beam > 1 else scores.max(1, keepdim=True)

        options: dict[int, list[_Hypothesis]] = {}
        for i, (h, gains, choices) in enumerate(zip(live, best[0].tolist(), best[1].tolist(), strict=True)):
            if step == limits[h.sentence]:
                gains, choices = [float(scores[i, EOS])], [EOS]
            grown = (_Hypothesis(h.score + g, (*h.tokens, c), *h[2:]) for g, c in zip(gains, choices, strict=True))
            options.setdefault(h.sentence, []).extend(grown)
        step += 1
        live = []
        for sentence, ranked in options.items():
            ranked.sort(key=lambda h: -h.score)
            finished[sentence] += [h for h in ranked[:beam] if h.tokens[-1] == EOS][: beam - len(finished[sentence])]
            if len(finished[sentence]) < beam:
                live += _seated([h for h in ranked if h.tokens[-1] != EOS][:beam], cache, step, beam)

    results = []
    for hypotheses, limit in zip(finished, limits, strict=True):
        written = max(hypotheses, key=lambda h: h.score / (len(h.tokens) - 1)).tokens[1:]
        flags = ["length limit"] if len(written) > limit and not length else []
        results.append(Decoded([BOS, *written], len(written), len(hypotheses[-1].tokens) - 1, flags))
    return results


def _seated(hypotheses: list[_Hypothesis], cache: torch.Tensor, length: int, beam: int) -> list[_Hypothesis]:
    """Give each its own cache row. A parent's first child inherits its row, so only siblings are copied."""
    if len(hypotheses) < 2:
        return hypotheses
    first = hypotheses[0].sentence * beam
    free = sorted(set(range(first, first + beam)) - {h.row for h in hypotheses})
    seated: dict[int, _Hypothesis] = {}
    for h in hypotheses:
        row = free.pop() if h.row in seated else h.row
        if row != h.row:
            cache[:, row, :length] = cache[:, h.row, :length]
        seated[row] = h._replace(row=row)
    return list(seated.values())
