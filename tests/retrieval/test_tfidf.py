import math
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from inweave.formats.parallel import read_pairs
from inweave.retrieval.tfidf import TfidfIndex
from inweave.retrieval.words import terms


def assert_equals_brute_force(texts, queries, k):
    counts = [Counter(terms(text)) for text in [*texts, *queries]]
    frequency = Counter(term for count in counts[: len(texts)] for term in count)
    column, entries = {}, []
    for row, count in enumerate(counts):
        weights = {term: n * (math.log((1 + len(texts)) / (1 + frequency[term])) + 1) for term, n in count.items()}
        norm = math.hypot(*weights.values())
        entries += [(weight / norm, row, column.setdefault(term, len(column))) for term, weight in weights.items()]
    values, rows, columns = zip(*entries, strict=True)
    vectors = sparse.csr_array((values, (rows, columns)))
    index = TfidfIndex.build(texts)
    for query, cosines in zip(queries, (vectors[len(texts) :] @ vectors[: len(texts)].T).toarray(), strict=True):
        hits, best = index.search(terms(query), k), np.sort(cosines[cosines > 0])[::-1][:k]
        assert len({document for document, _ in hits}) == len(best)
        np.testing.assert_allclose([score for _, score in hits], best, atol=1e-5)
        np.testing.assert_allclose([cosines[document] for document, _ in hits], best, atol=1e-5)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 2000), st.sampled_from([3, 60, 5000]), st.sampled_from([1, 10, 100]))
def test_search_equals_brute_force(seed, size, vocabulary, k):
    rng = np.random.default_rng(seed)
    texts = [" ".join(f"w{int(vocabulary**x)}" for x in rng.random(rng.integers(1, 25))) for _ in range(size + 8)]
    assert_equals_brute_force(texts[:size], texts[size:], k)


def test_search_equals_brute_force_on_a_real_memory(data):
    memory, dev = ([s for s, _ in read_pairs([data / f"l10n/{x}.en-de.tsv"], "en", "de")] for x in ("train", "dev"))
    assert_equals_brute_force(memory, dev[:200], 10)
