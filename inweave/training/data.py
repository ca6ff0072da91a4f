"""Training examples with their neighbors, and the order in which they are seen."""

import functools
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from inweave.decoders.examples import make_example
from inweave.errors import InweaveError
from inweave.formats.parallel import Pair
from inweave.models.checkpoint import TranslationModel
from inweave.models.evidence import RELATED
from inweave.models.inputs import Example, Ids
from inweave.retrieval.hints import NEAREST, find_nearest
from inweave.retrieval.memory import Memory
from inweave.training.settings import Settings

MIN_PAIRS = 10


class Corpus(NamedTuple):
    examples: list[Example]
    targets: list[Ids]


def hold_out(memory: Memory, seed: int) -> tuple[Memory, list[Pair]]:
    """Split off a twentieth of the sources, at most 1,000, as dev."""
    latest = dict(iter(memory))
    dev = set(random.Random(seed).sample(list(latest), min(1000, max(1, len(latest) // 20))))
    rest = Memory.build((pair for pair in memory if pair[0] not in dev), memory.src, memory.tgt)
    return rest, [pair for pair in latest.items() if pair[0] in dev]


def prepare(
    model: TranslationModel, memory: Memory, pairs: Iterable[Pair], settings: Settings, training: bool
) -> Corpus:
    """The pairs that fit the model. No pair is its own neighbor, nor that of another with its source."""
    encode = functools.cache(lambda text: array("h", model.vocabulary.encode(text)))
    wanted = {"improved": NEAREST, "paper": 1}.get(model.recipe, 0)
    corpus = Corpus([], [])
    for source, target in pairs:
        if max(len(encode(source)), len(encode(target))) <= model.network.architecture.max_length:
            reference = target if training and settings.oracle_query else None
            nearest = (
                find_nearest(memory, source, wanted, settings.retriever, reference, without=source) if wanted else []
            )
            corpus.examples.append(make_example(model, memory, source, nearest, source, encode))
            corpus.targets.append(encode(target))
    if not corpus.examples:
        raise InweaveError(f"no {'training' if training else 'dev'} pair is short enough for the model")
    return corpus


def batches(corpus: Corpus, tokens: int, seed: int) -> Iterator[Sequence[int]]:
    """Endless batches of about so many target tokens, alike in length on both sides, so that little is padding."""
    targets = np.array([len(target) for target in corpus.targets])
    sources = np.array([_encoder_length(example) for example in corpus.examples])
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        band = (np.log(targets * rng.uniform(0.95, 1.05, len(targets))) * 8).astype(int)
        order = np.lexsort((sources * rng.uniform(0.92, 1.08, len(targets)) * (1 - band % 2 * 2), band))
        # A source far longer than its target counts too, which bounds the memory that a batch takes.
        filled = np.cumsum(np.maximum(targets, sources // 3)[order]) // tokens
        groups = np.split(order, np.flatnonzero(np.diff(filled)) + 1)
        yield from (rng.permutation(groups[i]).tolist() for i in rng.permutation(len(groups)))


def _encoder_length(example: Example) -> int:
    related = example.similarities and example.similarities[0] >= RELATED
    return len(example.source) + (len(set(example.neighbor_source) - set(example.source)) if related else 0)
