"""What the memory says about a sentence, as input for the span editor. Nothing here is learned.

The input is aligned with the neighbor's source, which tells new words from shared and dropped ones.
The lexicon turns that into support for each target token. The input's tokens, their likeliest
translations and the hints' tokens are the candidates that the editor can point at.
"""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from inweave.kernels.cpu.edits import edit_oracle
from inweave.kernels.pointer import OFFERED, pushed
from inweave.models.inputs import Example, padded_array
from inweave.models.lexicon import Tables, word_ids
from inweave.models.vocabulary import BOS, PAD
from inweave.retrieval.hints import HINTS

HINT_TOKENS = 64  # of each hint but the neighbor
RELATED = 0.25  # the similarity from which the encoder also reads the neighbor's own words
SHARED, MOVED, NEW, DROPPED = range(4)
ORIGINS = 2 + HINTS  # of a candidate: the input, the lexicon, each hint
SUPPORTS = 6  # as a translation of a shared, new or dropped token; as a copy of one
CANDIDATE_FEATURES = SUPPORTS + 4
STATE_FEATURES = SUPPORTS + 3 * ORIGINS

_pushed = njit(cache=True)(pushed)


class Evidence(NamedTuple):
    encoder: np.ndarray  # [3, batch, n]: the input and the neighbor's own tokens, their positions, their marks
    input_width: int  # the columns of `encoder` that can hold input
    similarity: np.ndarray  # [batch], of the neighbor
    support: np.ndarray  # [batch, vocabulary, SUPPORTS]
    candidates: np.ndarray  # [3, batch, c]: tokens, origins and histories, laid out as `kernels.pointer` says
    features: np.ndarray  # [batch, c, CANDIDATE_FEATURES]


def gather_evidence(examples: Sequence[Example], tables: Tables) -> Evidence:
    source, other = (padded_array([e.source for e in examples]), padded_array([e.neighbor_source for e in examples]))
    similarities = np.array([[*e.similarities, *[0] * (HINTS - len(e.similarities))] for e in examples], np.float32)
    ours, theirs = word_ids(source, *tables[:2]), word_ids(other, *tables[:2])
    labels = [x.numpy() for x in edit_oracle(torch.from_numpy(theirs), torch.from_numpy(ours))]
    encoder = _align(source, other, ours, theirs, *labels, similarities[:, 0] >= RELATED)
    support = _support(encoder, *tables[2:])

    cut = [[hint[: HINT_TOKENS if slot else None] for slot, hint in enumerate(e.hints)] for e in examples]
    hints = padded_array([[*chain.from_iterable(row), PAD] for row in cut])
    slots = padded_array([[*chain.from_iterable(map(repeat, range(HINTS), map(len, row))), 0] for row in cut])
    candidates, features = _candidates(source, hints, slots, similarities, support, *tables[2:])
    return Evidence(encoder, source.shape[1], similarities[:, 0], support, candidates, features)


@njit(cache=True)
def _align(
    source: np.ndarray, other: np.ndarray, ours: np.ndarray, theirs: np.ndarray, dropped: np.ndarray,
    inserted: np.ndarray, related: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = np.zeros((3, len(source), source.shape[1] + other.shape[1]), np.int64)
    tokens, positions, marks = out[0], out[1], out[2]
    tokens[:], width = PAD, 0
    for b in range(len(source)):
        size = (source[b] != PAD).sum()
        for i in range(size):
            tokens[b, i], positions[b, i], marks[b, i] = (source[b, i], i, MOVED if ours[b, i] in theirs[b] else NEW)
        place, gap = 0, 0  # of the latest shared token
        marks[b, 0] = SHARED
        for j in range(1, (other[b] != PAD).sum()):
            if not dropped[b, j]:
                place, gap = place + inserted[b, gap] + 1, gap + 1
                marks[b, place] = SHARED
            elif related[b] and theirs[b, j] not in ours[b]:  # it stands where the text after that token does
                tokens[b, size], positions[b, size], marks[b, size] = other[b, j], place + 1, DROPPED
                size += 1
        width = max(width, size)
    return np.ascontiguousarray(out[:, :, :width])


@njit(cache=True)
def _support(encoder: np.ndarray, translations: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    support = np.zeros((encoder.shape[1], len(translations), SUPPORTS), np.float32)
    for b in range(encoder.shape[1]):
        for token, mark in zip(encoder[0, b], encoder[2, b]):  # noqa: B905
            if token != PAD:
                channel = max(mark - MOVED, 0)
                support[b, token, 3 + channel] = 1
                for translation, strength in zip(translations[token], strengths[token]):  # noqa: B905
                    support[b, translation, channel] = max(support[b, translation, channel], strength)
    return support


@njit(cache=True)
def _candidates(
    source: np.ndarray, hints: np.ndarray, slots: np.ndarray, similarities: np.ndarray, support: np.ndarray,
    translations: np.ndarray, strengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """A candidate's features: its support, its lexicon strength, its hint's similarity, its neighbors' backing."""
    width = source.shape[1]
    first_hint = width * (1 + OFFERED)
    total = first_hint + hints.shape[1]
    out = np.zeros((3, len(source), total), np.int64)
    features = np.zeros((len(source), total, CANDIDATE_FEATURES), np.float32)
    for b in range(len(source)):
        tokens, origins, histories, history = out[0, b], out[1, b], out[2, b], 0
        for i, token in enumerate(source[b]):
            tokens[i], histories[i], history = token, history, _pushed(history, token)
            for rank in range(OFFERED):
                c = (1 + rank) * width + i
                tokens[c], origins[c], features[b, c, SUPPORTS] = (translations[token, rank], 1, strengths[token, rank])
        history = 0
        for i, token in enumerate(hints[b]):
            c = first_hint + i
            tokens[c], origins[c], histories[c], history = (token, 2 + slots[b, i], history, _pushed(history, token))
            features[b, c, SUPPORTS + 1] = similarities[b, slots[b, i]]
        for c in range(total):
            own = support[b, tokens[c]]
            for channel in range(SUPPORTS):
                features[b, c, channel] = own[channel]
            backing = max(own[0], own[1], own[3], own[4])  # by the input, as a translation or a copy
            if c + 1 < total and origins[c + 1] != 1:
                features[b, c + 1, SUPPORTS + 2] = backing
            if c and origins[c - 1] != 1:
                features[b, c - 1, SUPPORTS + 3] = backing
    return out, features


@njit(cache=True)
def state_features(states: np.ndarray, rows: np.ndarray, support: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each token's support, and which origins have it: at all, after its predecessor, before its successor.

    The states lie end to end, and `rows` has each token's sentence.
    """
    features = np.zeros((len(states), STATE_FEATURES), np.float32)
    for i, token in enumerate(states):
        if token == PAD:
            continue
        tokens, origins = candidates[0, rows[i]], candidates[1, rows[i]]
        for channel in range(SUPPORTS):
            features[i, channel] = support[rows[i], token, channel]
        for c in range(len(tokens)):
            if tokens[c] == token:
                column = SUPPORTS + origins[c]
                features[i, column] = 1
                if token != BOS and i and c and tokens[c - 1] == states[i - 1]:
                    features[i, column + ORIGINS] = features[i - 1, column + 2 * ORIGINS] = 1
    return features
