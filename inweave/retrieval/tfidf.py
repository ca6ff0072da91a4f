"""Exact top-k cosine search over TF-IDF vectors.

Terms are numbered from the rarest, and the last COMMON of them hold most of the postings. The
lists of a query's other terms are added up as usual, in 16 bits and rounding up. Each posting
carries the norm of its document's common terms and a bit for each, so Cauchy-Schwarz bounds what
those can add. Only a document whose bound reaches the k-th best score is scored in full. That leaves
the documents that share nothing but common terms: their lists are sorted by norm, which ends most
of them at once.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from numba import njit

from inweave.retrieval.words import terms

COMMON = 64
_SPAN = 512  # postings read with one threshold
_ONE = 1 << 14  # a cosine of one, in the fixed point of the bounds
_SCORED = -2 * _ONE
_POSTING = np.dtype([("document", "<u4"), ("weight", "<u2"), ("rest", "<u2")])  # rest: of the later common terms
_ENTRY = np.dtype([("term", "<u4"), ("weight", "<f4")])
_ARRAYS = {
    "idf": "<f8",
    "list_starts": "<i8",
    "postings": _POSTING,
    "signatures": "<u8",
    "row_starts": "<i8",
    "rows": _ENTRY,
}


class TfidfIndex:
    """Raw counts times the smoothed IDF, ln((1 + N) / (1 + df)) + 1, at unit length."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._ids = dict(zip(arrays["terms"].tobytes().decode().split("\n"), count()))
        # Zero between searches, which hold the interpreter lock: a sum for each document, a weight for each term.
        scratch = np.zeros(len(arrays["row_starts"]) - 1, np.int16), np.zeros(len(arrays["idf"]), np.float32)
        self._tables = *(arrays[name].view(kind) for name, kind in _ARRAYS.items()), *scratch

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
        return cls({"terms": names, **{name: x.view(np.int64) for name, x in zip(_ARRAYS, tables, strict=True)}})

    def search(self, query: Sequence[str], k: int) -> list[tuple[int, float]]:
        """The best k documents that share a term with the query, and their cosines. Later ones win ties."""
        known = self._ids.get
        unknown: dict[str, int] = {}  # these match nothing, but lengthen the query
        ids = [i if (i := known(term)) is not None else unknown.setdefault(term, ~len(unknown)) for term in query]
        best, scores = np.empty(k, np.int64), np.zeros(k)
        found = _search(np.array(ids, np.int64), best, scores, *self._tables)
        return list(zip(best.tolist()[:found], scores.tolist(), strict=False))


@njit(cache=True)
def _build(flat: np.ndarray, ends: np.ndarray, size: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    total, first_common = len(ends) - 1, max(size - COMMON, 0)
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

    postings, signatures = np.empty(list_starts[-1], _POSTING), np.empty(list_starts[-1], np.uint64)
    row_starts, rows = np.zeros(total + 1, np.int64), np.zeros(list_starts[-1], _ENTRY)
    filled = list_starts[:-1].copy()
    for document in range(total):
        start = end = row_starts[document]
        for term in np.sort(rank[flat[ends[document] : ends[document + 1]]]):
            if end == start or rows[end - 1].term != term:
                rows[end].term = term
                end += 1
            rows[end - 1].weight += idf[term]
        row_starts[document + 1] = end
        norm, squares, signature = 0.0, 0.0, np.uint64(0)
        for entry in rows[start:end]:
            norm += np.float64(entry.weight) ** 2
        for i in range(end - 1, start - 1, -1):
            rows[i].weight /= math.sqrt(norm)
            term, weight, at = rows[i].term, rows[i].weight, filled[rows[i].term]
            postings[at].document, signatures[at], filled[term] = document, signature, at + 1
            postings[at].weight, postings[at].rest = _fixed(weight), _fixed(math.sqrt(squares))
            if term >= first_common:
                squares, signature = squares + weight**2, signature | np.uint64(1) << np.uint64(term & 63)

    for term in range(first_common, size):
        own, signed = (
            postings[list_starts[term] : list_starts[term + 1]],
            signatures[list_starts[term] : list_starts[term + 1]],
        )
        by_norm = np.argsort(-np.hypot(own["weight"] * 1.0, own["rest"] * 1.0), kind="mergesort")
        own[:], signed[:] = own[by_norm], signed[by_norm]
    return order, (idf, list_starts, postings, signatures, row_starts, rows)


@njit(cache=True, inline="always")
def _fixed(value: float) -> int:
    """Rounded up, and past any error of float32."""
    return int(value * _ONE) + 2


@njit(cache=True)
def _rank(
    passed: np.ndarray, row_starts: np.ndarray, rows: np.ndarray, query: np.ndarray, sums: np.ndarray,
    best: np.ndarray, scores: np.ndarray,
) -> None:  # fmt: skip
    """Score these documents in full."""
    for document in passed:  # reading ahead in a loop of its own lets the cache misses overlap
        first, last = np.uint64(row_starts[document]), np.uint64(row_starts[document + 1] - 1)
        sums[document] = _SCORED + ((rows[first].term ^ rows[last].term) & 1)
    for document in passed:
        score, at = 0.0, len(best)
        for i in range(np.uint64(row_starts[document]), np.uint64(row_starts[document + 1])):
            score += np.float64(query[rows[i].term]) * rows[i].weight
        while at > 0 and (scores[at - 1] < score or (scores[at - 1] == score and best[at - 1] < document)):
            at -= 1
            if at + 1 < len(best):
                scores[at + 1], best[at + 1] = scores[at], best[at]
        if at < len(best):
            scores[at], best[at] = score, document


@njit(cache=True, error_model="numpy")
def _search(
    tokens: np.ndarray, best: np.ndarray, scores: np.ndarray, idf: np.ndarray, list_starts: np.ndarray,
    postings: np.ndarray, signatures: np.ndarray, row_starts: np.ndarray, rows: np.ndarray, sums: np.ndarray,
    query: np.ndarray,
) -> int:  # fmt: skip
    tokens.sort()
    size, norm, run = 0, 0.0, 0
    for i, term in enumerate(tokens):
        run += 1
        if i + 1 == len(tokens) or tokens[i + 1] != term:
            weight, run = run * (idf[term] if term >= 0 else math.log(1 + len(sums)) + 1), 0
            norm += weight * weight
            if term >= 0:
                tokens[size], query[term], size = term, weight, size + 1
    ids = tokens[:size]
    for term in ids:
        query[term] /= math.sqrt(norm)
    common = ids[np.searchsorted(ids, len(idf) - COMMON) :]
    squares = query[common] * query[common]

    near, passed, found = np.empty(_SPAN, np.uint64), np.empty(_SPAN, np.uint32), 0
    for t, term in enumerate(ids):
        place = t - (len(ids) - len(common))  # among the common terms
        weight, reach = _fixed(query[term]), _fixed(math.sqrt(squares[max(place + 1, 0) :].sum()))
        stop = list_starts[term]
        while stop < list_starts[term + 1]:
            # Spans grow while few documents pass, and are short while the threshold is still rising.
            start, stop = (
                stop,
                min(stop + (_SPAN if found < 8 and scores[-1] else _SPAN // 16), list_starts[term + 1]),
            )
            threshold, opening = int(scores[-1] * _ONE * _ONE), postings[start]
            if place >= 0 and math.hypot(weight, reach) * math.hypot(opening.weight, opening.rest) < threshold:
                break
            nearby = np.uint64(0)
            for i in range(np.uint64(start), np.uint64(stop)):
                posting = postings[i]
                before = sums[posting.document]
                total = min(before + (weight * posting.weight >> 14) + 1, 2 * _ONE - 1) if before >= 0 else _SCORED
                sums[posting.document], near[nearby] = total, i
                nearby += np.uint64(total * _ONE + reach * posting.rest >= threshold)
            found = 0
            for i in near[:nearby]:
                shared = np.float32(0)
                for j in range(max(place + 1, 0), len(common)):
                    shared += squares[j] * np.float32(signatures[i] >> np.uint64(common[j] & 63) & np.uint64(1))
                passed[found], total = postings[i].document, sums[postings[i].document]
                found += (total > 0) & (total * _ONE + _fixed(np.sqrt(shared)) * postings[i].rest >= threshold)
            if found:
                _rank(passed[:found], row_starts, rows, query, sums, best, scores)

    for i in range(len(sums)):
        sums[i] = 0
    for term in ids:
        query[term] = 0
    for i in range(len(scores)):
        scores[i] = min(scores[i], 1.0)
    return int(np.count_nonzero(scores))
