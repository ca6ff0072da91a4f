"""Scoring systems' middles by the αNLG protocol, with bootstrap intervals and the two copying baselines."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from inweave.decoders.overlap import overlap, repetition
from inweave.errors import InweaveError
from inweave.eval import scorers
from inweave.formats.stories import Story, one_line
from inweave.models.placement import choose_device, mixed_type

_RESAMPLES = 1000
Record = dict[str, Any]


def score_systems(
    stories: Sequence[Story],
    systems: Mapping[str, Sequence[Sequence[str]]],
    device: str = "auto",
    precision: str = "auto",
    report: Callable[[str], None] = lambda message: None,
) -> dict[str, Record]:
    """A record for each system, whose runs (one for each seed) are averaged, and for copying each end.

    A metric that cannot be computed is None, and `report` is told why.
    """
    place = choose_device(device)
    dtype = mixed_type("float32" if precision == "float32" else "auto", place)
    systems = {**systems, "copy left": [[s.left for s in stories]], "copy right": [[s.right for s in stories]]}
    runs = [list(map(one_line, run)) for own in systems.values() for run in own]
    references = [story.references for story in stories]
    measures: dict[str, Callable[..., np.ndarray]] = {
        "bleu4": scorers.bleu_counts,
        "rouge_l": scorers.rouge_l,
        "cider": scorers.cider,
        "bertscore": functools.partial(scorers.bertscore, device=place, dtype=dtype),
        "meteor": scorers.meteor,
        "rp": lambda *_: np.array([list(map(repetition, run)) for run in runs]),
        "op": lambda *_: np.array([[overlap(x, *s[:2]) for x, s in zip(run, stories, strict=True)] for run in runs]),
    }
    signature = (
        "scale:x100|bleu4,rouge_l,cider:pycocoevalcap,cased,split on spaces|meteor:nltk,lower-cased"
        f"|bertscore:bert-base-uncased,layer 8,idf,not rescaled,{str(dtype).removeprefix('torch.')}"
        f"|rp,op:word 3-grams,lower-cased|intervals:95%,{_RESAMPLES} resamples of stories"
    )
    about = {"stories": len(stories), "signature": signature}
    records: dict[str, Record] = {name: {"intervals": {}, "seeds": len(own), **about} for name, own in systems.items()}
    # The first row counts every story once; the others are the bootstrap's resamples.
    weights = np.random.default_rng(0).multinomial(len(stories), [1 / len(stories)] * len(stories), _RESAMPLES + 1)
    weights[0] = 1
    ends = np.cumsum([len(own) for own in systems.values()])
    for metric, measure in measures.items():
        try:
            sums = np.tensordot(weights.astype(float), measure(runs, references), (1, 1))
        except InweaveError as error:
            report(f"{metric} is left out: {error}")
            for record in records.values():
                record[metric] = None
            continue
        values = scorers.bleu4(sums) if metric == "bleu4" else sums / len(stories)
        for record, own in zip(records.values(), np.split(values, ends[:-1], 1), strict=True):
            means = own.mean(1)
            record[metric], record["intervals"][metric] = (
                float(means[0]),
                np.percentile(means[1:], [2.5, 97.5]).tolist(),
            )
    return records
