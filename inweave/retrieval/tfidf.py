"""Exact top-k cosine search over TF-IDF vectors.

Terms are numbered from the rarest. A document is considered once, in the posting list of the rarest
term that it shares with the query. Each posting carries the norm and a 64-bit signature of the
document's commoner terms, so Cauchy-Schwarz bounds its score without touching the document. Lists
are sorted by that norm, which ends most of them early.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from numba import njit

from inweave.retrieval.words import terms

_BLOCK = 64
_SLACK = np.float32(1e-4)  # covers the rounding of float32 bounds
_ARRAYS = (
    "idf",
    "list_starts",
    "documents",
    "bounds",
    "signatures",
    "row_starts",
    "row_terms",
    "row_weights",
)


class TfidfIndex:
    """Raw counts times the smoothed IDF, ln((1 + N) / (1 + df)) + 1, at unit length."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._ids = dict(zip(arrays["terms"].tobytes().decode().split("\n"), count()))
        self._tables = tuple(arrays[name] for name in _ARRAYS)

    @classmethod
    def build(cls, texts: Iterable[str]) -> "TfidfIndex":
        ids: defaultdict[str, int] = defaultdict(count().__next__)
        flat, ends = array("i"), array("q", [0])
        for text in texts:
            flat.extend(map(ids.__getitem__, terms(text)))
            ends.append(len(flat))
        order, tables = _build(np.asarray(flat), np.asarray(ends), len(ids))
        vocabulary = list(ids)
        names = np.frombuffer("\n".join(vocabulary[i] for i in order).encode(), np.uint8)
        return cls({"terms": names, **dict(zip(_ARRAYS, tables, strict=True))})

    def search(self, query: Sequence[str], k: int) -> list[tuple[int, float]]:
        """The best k documents that share a term with the query, and their cosines. Later ones win ties."""
        known = self._ids.get
        ids = [known(term, -1) for term in query]
        unknown = 0
        if -1 in ids:  # these match nothing, but lengthen the query
            missing = [term for term, i in zip(query, ids, strict=True) if i < 0]
            unknown = sum(missing.count(term) ** 2 for term in set(missing)) if len(missing) > 1 else 1
        documents, scores = _search(np.array(ids, np.int32), unknown, k, *self._tables)
        return list(zip(documents.tolist(), scores.tolist(), strict=True))


@njit(cache=True)
def _build(flat: np.ndarray, ends: np.ndarray, size: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    total = len(ends) - 1
    frequency, last = np.zeros(size, np.int64), np.full(size, -1)
    for document in range(total):
        for term in flat[ends[document] : ends[document + 1]]:
            frequency[term] += last[term] != document
            last[term] = document
    order = np.argsort(frequency, kind="mergesort")
    rank = np.empty(size, np.int32)
    rank[order] = np.arange(size, dtype=np.int32)
    idf = np.log((1 + total) / (1 + frequency[order])) + 1
    list_starts = np.zeros(size + 1, np.int64)
    list_starts[1:] = np.cumsum(frequency[order])

    postings = list_starts[-1]
    row_starts = np.zeros(total + 1, np.int64)
    row_terms, row_weights = np.empty(postings, np.int32), np.zeros(postings, np.float32)
    documents, signatures = np.empty(postings, np.int32), np.empty(postings, np.uint64)
    bounds = np.empty((2, postings), np.float32)  # the term's weight; the norm of the commoner terms
    filled = list_starts[:-1].copy()
    for document in range(total):
        start = end = row_starts[document]
        for term in np.sort(rank[flat[ends[document] : ends[document + 1]]]):
            if end == start or row_terms[end - 1] != term:
                row_terms[end] = term
                end += 1
            row_weights[end - 1] += idf[term]
        row_starts[document + 1] = end
        row_weights[start:end] /= math.sqrt((row_weights[start:end].astype(np.float64) ** 2).sum() + 1e-30)
        squares, signature = 0.0, np.uint64(0)
        for i in range(end - 1, start - 1, -1):
            at = filled[row_terms[i]]
            filled[row_terms[i]] += 1
            documents[at], signatures[at] = document, signature
            bounds[0, at], bounds[1, at] = row_weights[i], math.sqrt(squares)
            squares += row_weights[i] ** 2
            signature |= np.uint64(1) << np.uint64(row_terms[i] & 63)

    for term in range(size):
        span = slice(list_starts[term], list_starts[term + 1])
        weight, rest = bounds[0, span], bounds[1, span]
        by_norm = np.argsort(-(weight * weight + rest * rest), kind="mergesort")
        documents[span], signatures[span] = documents[span][by_norm], signatures[span][by_norm]
        weight[:], rest[:] = weight[by_norm], rest[by_norm]
    return order, (idf, list_starts, documents, bounds, signatures, row_starts, row_terms, row_weights)


@njit(cache=True, fastmath=True, inline="always")
def _bound_block(
    limit: np.ndarray, signatures: np.ndarray, own: np.ndarray, rest: np.ndarray,
    weight: float, later_terms: np.ndarray, later_weights: np.ndarray,
) -> int:  # fmt: skip
    """Upper bounds on the scores of one block of postings."""
    size = len(signatures)
    limit[:] = 0
    for j in range(len(later_terms)):
        bit, square = np.uint64(1) << np.uint64(later_terms[j] & 63), later_weights[j] * later_weights[j]
        for i in range(size):
            limit[i] += square if signatures[i] & bit else np.float32(0)
    for i in range(size):
        limit[i] = weight * own[i] + np.sqrt(limit[i]) * rest[i] + _SLACK
    return size


@njit(cache=True, nogil=True)
def _search(
    query: np.ndarray, unknown: int, k: int, idf: np.ndarray, list_starts: np.ndarray, documents: np.ndarray,
    bounds: np.ndarray, signatures: np.ndarray, row_starts: np.ndarray, row_terms: np.ndarray,
    row_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    total = len(row_starts) - 1
    k = min(k, total)
    ids, weights, size = np.empty(len(query), np.int32), np.zeros(len(query), np.float32), 0
    for term in np.sort(query):
        if term >= 0:
            size += size == 0 or ids[size - 1] != term
            ids[size - 1] = term
            weights[size - 1] += idf[term]
    ids, weights = ids[:size], weights[:size]
    weights /= math.sqrt((weights * weights).sum() + unknown * (math.log(1 + total) + 1) ** 2 + 1e-30)

    best, scores, found = np.zeros(k, np.int64), np.zeros(k), 0
    threshold = np.float32(0)
    limit, passed = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.int64)
    first, last = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    seen = np.zeros(total // 64 + 1, np.uint64)
    for t in range(size):
        remaining = math.sqrt((weights[t:] * weights[t:]).sum())
        for start in range(list_starts[ids[t]], list_starts[ids[t] + 1], _BLOCK):
            if remaining * math.hypot(bounds[0, start], bounds[1, start]) + _SLACK < threshold:
                break
            span = slice(start, min(start + _BLOCK, list_starts[ids[t] + 1]))
            length = _bound_block(
                limit,
                signatures[span],
                bounds[0, span],
                bounds[1, span],
                weights[t],
                ids[t + 1 :],
                weights[t + 1 :],
            )
            candidates = 0
            for i in range(length):
                passed[candidates] = documents[start + i]
                candidates += limit[i] >= threshold
            for c in range(candidates):  # a loop of its own, so that the cache misses overlap
                first[c], last[c] = row_starts[passed[c]], row_starts[passed[c] + 1]
            for c in range(candidates):
                document = passed[c]
                word, bit = document >> 6, np.uint64(1) << np.uint64(document & 63)
                if seen[word] & bit:
                    continue
                seen[word] |= bit
                score = 0.0
                for i in range(first[c], last[c]):
                    term, shared = row_terms[i], np.float32(0)
                    for j in range(size):
                        shared += weights[j] if ids[j] == term else np.float32(0)
                    score += np.float64(shared) * row_weights[i]
                at = found
                while at > 0 and (scores[at - 1], best[at - 1]) < (score, document):
                    if at < k:
                        scores[at], best[at] = scores[at - 1], best[at - 1]
                    at -= 1
                if at < k:
                    scores[at], best[at] = score, document
                    found = min(found + 1, k)
                    threshold = np.float32(scores[k - 1])
    return best[:found], np.minimum(scores[:found], 1.0)
